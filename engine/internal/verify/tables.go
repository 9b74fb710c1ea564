package verify

import (
	"cmp"
	"debug/elf"
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// tableIndex finds the claimed copies of jump tables.
type tableIndex struct {
	byNew map[vaddr.Out]int
	// ends holds the address after each original.
	ends map[vaddr.In]bool
}

// tableUse says that a function refers to a copy, whose entries are offsets of 4 bytes or addresses of 8.
type tableUse struct {
	table     int
	entrySize uint32
	user      *function
	// base is the register that holds the table's address at the jump, if that follows straight on.
	base places
}

func (c *checker) indexTables() error {
	c.tables = tableIndex{map[vaddr.Out]int{}, map[vaddr.In]bool{}}
	for i, t := range c.claim.Tables {
		if t.Size == 0 || t.New < c.oldEnd || c.in.bytes(t.Old, t.Size) == nil || c.out.bytes(t.New, t.Size) == nil ||
			c.in.SectionAt(t.Old).Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
			return c.errorf("the address map has a jump table at %#x that is no copy of constants", t.New)
		}
		c.tables.byNew[t.New], c.tables.ends[vaddr.Add(t.Old, t.Size)] = i, true
		c.watched.add(vaddr.Add(t.Old, t.Size), 1)
		next := c.afterNulls(vaddr.Add(t.Old, t.Size))
		c.tables.ends[next] = true
		c.watched.add(next, 1)
		c.serial().explain(t.New, vaddr.Add(t.New, t.Size))
	}
	return nil
}

// afterNulls skips the null pointers at the end of a table, which may be holes in it.
func (c *checker) afterNulls(end vaddr.In) vaddr.In {
	for data := c.in.At(end - 1)[1:]; len(data) >= 8 && binary.LittleEndian.Uint64(data) == 0; data = data[8:] {
		end += 8
	}
	return end
}

// mention notes that something may refer to addr. That matters in two cases. If a jump table is said to end there,
// it shows that other data starts. And in moved code, without relocations, addr may be a label.
func (w *worker) mention(addr vaddr.In) {
	if w.watched.Has(addr) && (w.tables.ends[addr] || !w.knowsPointers) {
		w.mentions = append(w.mentions, addr)
	}
}

// useTable reports whether the instruction's operand was changed from a jump table to its copy, and records that use.
func (w *worker) useTable(user *function, inst *amd64.Inst, code []byte, old vaddr.In, now vaddr.Out) bool {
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
func (c *checker) checkTables() error {
	uses := gather(c, func(w *worker) []tableUse { return w.tableUses })
	slices.SortFunc(uses, func(a, b tableUse) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.entrySize, b.entrySize), cmp.Compare(a.user.home.Start, b.user.home.Start), cmp.Compare(a.base, b.base))
	})
	uses = slices.Compact(uses)
	used := make([]bool, len(c.claim.Tables))
	for _, u := range uses {
		used[u.table] = true
	}
	if i := slices.Index(used, false); i >= 0 {
		return c.faultOut(c.claim.Tables[i].New, "is a copied jump table that nothing uses")
	}
	mentions := gather(c, func(w *worker) []vaddr.In { return w.mentions })
	slices.Sort(mentions)
	return c.each(len(uses), func(_ *worker, i int) error {
		t := c.claim.Tables[uses[i].table]
		end := vaddr.Add(t.Old, t.Size)
		_, bounded := slices.BinarySearch(mentions, end)
		if !bounded && uses[i].entrySize == 8 {
			end = c.afterNulls(end)
			_, bounded = slices.BinarySearch(mentions, end)
		}
		return c.checkTable(t, uses[i], vaddr.Distance(t.Old, end), bounded)
	})
}

// checkTable checks one copy. bounded says that other data starts length bytes after the original, where that is said to end.
func (c *checker) checkTable(t addrmap.Move, u tableUse, length uint32, bounded bool) error {
	fault := func(format string, args ...any) error {
		return c.errorf("the jump table at %#x of %s %w", t.New, c.nameOf(u.user.home), c.errorf(format, args...))
	}
	if t.Size%u.entrySize != 0 || !u.user.jumpsIndirectly {
		return fault("is not used as one")
	}
	before, after := c.in.At(t.Old), c.out.At(t.New)
	// Only if all entries lead into the function are they sure to be its cases.
	allOwn, reader := u.base != 0, vaddr.In(0)
	for at := uint32(0); at < t.Size; at += u.entrySize {
		old, oldUpper := tableEntry(c.in, t.Old, before[at:], u.entrySize)
		now, newUpper := tableEntry(c.out, t.New, after[at:], u.entrySize)
		// A copy may be longer than the table. Its further entries lead anywhere, and are never used.
		changed := !same(old, now) || oldUpper != newUpper
		if changed && (oldUpper|newUpper != 0 || !c.leadsAlike(old, now, u.user)) {
			return fault("leads to %s in entry %d, but in the input to %s", c.describeOut(now), int(at/u.entrySize), c.describe(old))
		}
		allOwn = allOwn && c.ownerAt(old) == u.user
		if allOwn && reader == 0 && readsBeside(u.base, t.Size, c.in.At(old)) {
			reader = old
		}
		if !changed && c.overwritten.Has(old) && c.ownerAt(old) == u.user {
			return fault("leads to %#x, which a forwarding jump has overwritten", old)
		}
	}
	if allOwn && reader != 0 {
		return fault("lacks the data beside the original, which the case at %s reads", c.describe(reader))
	}
	if !bounded && uint32(len(before))-length >= u.entrySize {
		// The end of a function is where its unreachable cases lead.
		if next, upper := tableEntry(c.in, t.Old, before[length:], u.entrySize); upper == 0 && (c.ownerAt(next) == u.user || c.ownerAt(next-1) == u.user) {
			return fault("is too short: the original goes on with %s", c.describe(next))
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
