package verify

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// tableUse says that a function refers to a copy, whose entries are offsets of 4 bytes or addresses of 8.
type tableUse struct {
	table     int
	entrySize uint32
	user      *function
	// base is the register that holds the table's address at the jump, if that follows straight on.
	base places
}

// afterNulls skips the null pointers at the end of a table, which may be holes in it.
func (w amd64Worker) afterNulls(end vaddr.In) vaddr.In {
	for data := w.in.At(end - 1)[1:]; len(data) >= 8 && binary.LittleEndian.Uint64(data) == 0; data = data[8:] {
		end += 8
	}
	return end
}

// useTable reports whether the instruction's operand was changed from a jump table to its copy, and records that use.
func (w amd64Worker) useTable(user *function, inst *amd64.Inst, code []byte, old vaddr.In, now vaddr.Out) bool {
	i, ok := w.tables.byNew[now]
	if !ok || w.claim.Tables[i].Old != old {
		return false
	}
	u := tableUse{table: i, user: user}
	switch m, _ := inst.Memory(code); {
	case m.RIP && inst.Access() == amd64.NoAccess:
		u.entrySize, u.base = 4, keptUntilJump(places(inst.Writes(code)), code[inst.Len:cap(code)])
	case !m.RIP && m.Base == amd64.NoReg && m.Scale == 8 && !w.in.IsPIC():
		u.entrySize = 8
	default:
		return false
	}
	w.tableUses = append(w.tableUses, u)
	w.mention(old)
	return true
}

// checkTables shows that each copy leads where its original does, and is not too short.
func (w amd64Worker) checkTables() error {
	uses := gather(w.checker, func(w *worker) []tableUse { return w.tableUses })
	slices.SortFunc(uses, func(a, b tableUse) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.entrySize, b.entrySize), cmp.Compare(a.user.home.Start, b.user.home.Start), cmp.Compare(a.base, b.base))
	})
	uses = slices.Compact(uses)
	used := make([]bool, len(w.claim.Tables))
	for _, u := range uses {
		used[u.table] = true
	}
	if err := w.checkTablesAreUsed(used); err != nil {
		return err
	}
	mentions := w.sortedMentions()
	return w.each(len(uses), func(_ *worker, i int) error {
		t := w.claim.Tables[uses[i].table]
		end := vaddr.Add(t.Old, t.Size)
		_, bounded := slices.BinarySearch(mentions, end)
		if !bounded && uses[i].entrySize == 8 {
			end = w.afterNulls(end)
			_, bounded = slices.BinarySearch(mentions, end)
		}
		return w.checkTable(t, uses[i], vaddr.Distance(t.Old, end), bounded)
	})
}

// checkTable checks one copy. bounded says that other data starts length bytes after the original, where that is said to end.
func (w amd64Worker) checkTable(t addrmap.Move, u tableUse, length uint32, bounded bool) error {
	fault := func(format string, args ...any) error { return w.tableFault(t, u.user, format, args...) }
	if t.Size%u.entrySize != 0 || !u.user.jumpsIndirectly {
		return fault("is not used as one")
	}
	before, after := w.in.At(t.Old), w.out.At(t.New)
	// Only if all entries lead into the function are they sure to be its cases.
	allOwn, reader := u.base != 0, vaddr.In(0)
	for at := uint32(0); at < t.Size; at += u.entrySize {
		old, oldUpper := tableEntry(w.in, t.Old, before[at:], u.entrySize)
		now, newUpper := tableEntry(w.out, t.New, after[at:], u.entrySize)
		// A copy may be longer than the table. Its further entries lead anywhere, and are never used.
		changed := !same(old, now) || oldUpper != newUpper
		if changed && (oldUpper|newUpper != 0 || !w.leadsAlike(old, now, u.user)) {
			return fault("leads to %s in entry %d, but in the input to %s", w.describeOut(now), int(at/u.entrySize), w.describe(old))
		}
		allOwn = allOwn && w.ownerAt(old) == u.user
		if allOwn && reader == 0 && readsBeside(u.base, t.Size, w.in.At(old)) {
			reader = old
		}
		if !changed && w.overwritten.Has(old) && w.ownerAt(old) == u.user {
			return fault("leads to %#x, which a forwarding jump has overwritten", old)
		}
	}
	if allOwn && reader != 0 {
		return fault("lacks the data beside the original, which the case at %s reads", w.describe(reader))
	}
	if !bounded && uint32(len(before))-length >= u.entrySize {
		// The end of a function is where its unreachable cases lead.
		if next, upper := tableEntry(w.in, t.Old, before[length:], u.entrySize); upper == 0 && (w.ownerAt(next) == u.user || w.ownerAt(next-1) == u.user) {
			return fault("is too short: the original goes on with %s", w.describe(next))
		}
	}
	return nil
}

// tableEntry returns where the entry at the start of data leads. An entry of 4 bytes counts from the table.
// One of 8 is a virtual address, which is far outside the image if upper is not 0.
func tableEntry[P vaddr.Place](file image[P], table P, data []byte, size uint32) (target P, upper uint32) {
	value := readField(data, size)
	if size == 4 {
		return table + P(value), 0
	}
	return file.Address(value), uint32((value - uint64(file.Base)) >> 32)
}

// straightRun is how many instructions are looked at before a switch's jump, and in each case.
const straightRun = 16

// keptUntilJump returns the register if code runs straight to an indirect jump without changing it.
func keptUntilJump(register places, code []byte) places {
	var inst amd64.Inst
	for n := 0; n < straightRun && amd64.Decode(code, &inst); n++ {
		if inst.Flow == amd64.IndirectJump {
			return register
		}
		if inst.Flow != amd64.Next || places(inst.Writes(code))&register != 0 {
			break
		}
		code = code[inst.Len:]
	}
	return 0
}

// readsBeside reports whether code starts by using memory outside the table of that size whose address is in the register.
func readsBeside(register places, size uint32, code []byte) bool {
	var inst amd64.Inst
	for n := 0; n < straightRun && amd64.Decode(code, &inst) && inst.Flow == amd64.Next; n++ {
		if m, _ := inst.Memory(code); uint64(m.Disp) >= uint64(size) && bitOf(m.Base) == register && inst.Access() != amd64.NoAccess {
			return true
		}
		if places(inst.Writes(code))&register != 0 {
			break
		}
		code = code[inst.Len:]
	}
	return false
}

func (w amd64Worker) indexTable(t addrmap.Move) bool {
	if w.in.bytes(t.Old, t.Size) == nil {
		return false
	}
	w.watchTableEnd(vaddr.Add(t.Old, t.Size))
	w.watchTableEnd(w.afterNulls(vaddr.Add(t.Old, t.Size)))
	return true
}
