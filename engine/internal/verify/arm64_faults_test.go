package verify_test

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/verify/a64"
)

func hole(n a64.Word) a64.Word { return 0xd280000f | (0x7000+n)<<5 }

// replaceWord changes a word in the input and in all its copies, as if the rewriter had overlooked the new one.
func (p *pair) replaceWord(harmless, harmful a64.Word) {
	from, to := binary.LittleEndian.AppendUint32(nil, uint32(harmless)), binary.LittleEndian.AppendUint32(nil, uint32(harmful))
	for _, data := range [][]byte{p.in.Data, p.out.Data} {
		copy(data, bytes.ReplaceAll(data, from, to))
	}
	for i, o := range p.claim.Overwrites {
		p.claim.Overwrites[i].Bytes = bytes.ReplaceAll(o.Bytes, from, to)
	}
}

func fill(n, word a64.Word) func(*pair) { return func(p *pair) { p.replaceWord(hole(n), word) } }

func (p *pair) flip(addr vaddr.Out, bits a64.Word) {
	put(p.out, uint32(addr), uint32(p.word(addr)^bits))
}

func (p *pair) origin(addr vaddr.Out) vaddr.In {
	old, _ := p.claim.Back(addr)
	return old
}

func (p *pair) switchersTable() *addrmap.Move {
	return &p.claim.Tables[slices.IndexFunc(p.claim.Tables, p.isSwitchers)]
}

// oldWordIn returns the input's first matching word in a function.
func (p *pair) oldWordIn(function string, matches func(a64.Word) bool) vaddr.In {
	addr := vaddr.In(p.old(function))
	for !matches(a64.At(p.in.At(addr))) {
		addr += a64.Size
	}
	return addr
}

func addsToX2(w a64.Word) bool { return w.AddsOffset() && w.Rn() == 2 }

type fault struct {
	name, message string
	damage        func(p *pair)
}

func expectFaults(t *testing.T, sample *pair, faults []fault) {
	t.Helper()
	for _, c := range faults {
		t.Run(c.name, func(t *testing.T) {
			p := sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

func TestARM64AddressFaults(t *testing.T) {
	t.Parallel()
	const nextPage, nextOffset = 1 << 29, 4 << 10
	restore := func(p *pair, addr vaddr.In) {
		old := a64.At(p.in.At(addr))
		if !old.IsADRP() {
			p.setInOutput(addr, func(a64.Word) a64.Word { return old })
		} else {
			put(p.out, uint32(addr), uint32(old))
		}
	}
	expectFaults(t, arm64Shuffled(t, arm64GCC+arm64Marked), []fault{
		{"page in the copy only", `in the new "looker": loads the page .* but the same instruction`, func(p *pair) { p.flip(p.findWord("looker", a64.Word.IsADRP), nextPage) }},
		{"offset in the copy only", `in the new "looker": has the word .* but the same instruction`, func(p *pair) { p.flip(p.findWord("looker", a64.Word.AddsOffset), nextOffset) }},
		{"offset left behind", `different halves of the address of .* "compared"`, func(p *pair) { restore(p, p.oldWordIn("hoister", addsToX2)) }},
		{"page left behind in old code", `different halves of the address of .* "compared"`, func(p *pair) { restore(p, p.oldWordIn("unmoved", a64.Word.IsADRP)) }},
		{"page that is also a number", `in "hoister": uses the page .* for more than one address`, fill(4, 0x8b01002f)},  // add x15, x1, x1
		{"page that serves a second address", `in "hoister": refers to`, fill(4, 0x9100102f)},                            // add x15, x1, #4
		{"offset that is added to another value", `in "hoister": has a new offset, but may add it`, fill(5, 0xf90007e9)}, // str x9, [sp, #8]
		{"page with no relocation", `in "hoister": loads a new page, but neither a relocation`, func(p *pair) {
			list := flat.Records[elffile.Relocation](p.in.Section(".rela.text").Data)
			list[slices.IndexFunc(list, func(r elffile.Relocation) bool { return r.Addr == uint64(p.oldWordIn("hoister", a64.Word.IsADRP)) })].Type = 0
		}},
		{"number that has become an address", `in "locker": has a new offset`, func(p *pair) {
			p.setInOutput(p.oldWordIn("locker", isWord(0x910005ce)), func(w a64.Word) a64.Word { return w ^ nextOffset })
		}},
		{"hash left behind", `new address for .* "hopTarget", but the data before its entry`, func(p *pair) {
			p.setEverywhere(vaddr.In(p.old("hopTarget"))-a64.Size, 0x12345678)
		}},
		{"literal", `in the new "constants": accesses`, func(p *pair) {
			p.flip(p.findWord("constants", func(w a64.Word) bool { return w.AccessesAtOffset() && w.Rd() == 1 }), nextOffset)
		}},
		{"arithmetic on a label", `in "jumper": does arithmetic on a label`, fill(11, 0x9100102f)},          // add x15, x1, #4
		{"calculated jump", `in "jumper": jumps to an address that it calculates`, fill(12, 0x8b0a0124)},    // add x4, x9, x10
		{"code that is read", `in "looker": looks at .* "compared", which has moved`, fill(14, 0x3940012f)}, // ldrb w15, [x9]
	})
}

func TestARM64SwitchFaults(t *testing.T) {
	t.Parallel()
	expectFaults(t, arm64Shuffled(t, arm64GCC+arm64Marked), []fault{
		{"another table on one way", `in "switcher": may read another table`, fill(1, 0x91000463)},            // add x3, x3, #1
		{"live origin", `in "switcher": reads x2, which the switch .* leaves different`, fill(3, 0x8b02004f)}, // add x15, x2, x2
		{"live target", `in "switcher": reads x1, which the switch .* leaves different`, fill(3, 0x8b01002f)}, // add x15, x1, x1
		{"jump into the dispatch", `in the new "switcher": leads to`, fill(2, 0x14000002)},                    // b .+8
		{"another index", `in the new "switcher": does not do what the switch`, func(p *pair) {
			p.flip(p.findWord("switcher", func(w a64.Word) bool { return w>>21 == 0xb8a00000>>21 }), 4<<16)
		}},
		{"entry", `jump table at .* of "switcher" leads to .* in entry 1,`, func(p *pair) {
			table := bytesAt(p.out, p.switchersTable().New)
			copy(table[4:8], table)
		}},
		{"short table", `jump table at .* of "switcher" is too short`, func(p *pair) {
			table := p.switchersTable()
			clear(bytesAt(p.out, table.New)[3*4 : table.Size])
			table.Size = 3 * 4
		}},
		{"entry without its landing pad", `jump table at .* of "switcher" leads to .* which lacks the bti`, func(p *pair) {
			table := p.switchersTable().New
			entries := flat.Records[vaddr.Out](bytesAt(p.out, table))[:4]
			for _, fragment := range p.claim.Fragments {
				for addr := fragment.Start; addr < fragment.End(); addr += a64.Size {
					if i := slices.Index(entries, a64.Target(p.word(addr), addr)-table); i >= 0 && p.word(addr).Flow() == a64.Jump {
						entries[i] = addr - table
					}
				}
			}
		}},
	})
}

func TestARM64CodeFaults(t *testing.T) {
	t.Parallel()
	expectFaults(t, arm64Shuffled(t, arm64GCC+arm64Marked+" -DLONG"), []fault{
		{"condition", `in the new "locker": tests another condition`, func(p *pair) {
			p.flip(p.findWord("locker", func(w a64.Word) bool { return w.Flow() == a64.CondJump }), 2)
		}},
		{"unknown word", `in the new "looker": is a copy of .* no instruction that can move`, fill(14, 0x02000000)},
		{"signature from the program counter", `in the new "looker": is a copy of .* no instruction that can move`, fill(14, 0xdac1a3fe)},
		{"call that learns its address", `in the new "looker": is a copy of .* learns its own address`, fill(14, 0x94000001)},
		{"inlined use of x30", `in the new "inlining": does not do what the inlined function does at .* "leaf"`, fill(9, 0xaa1e03ef)},
		{"inlined write of x19", `in the new "inlining": does not do what the inlined function does at .* "leaf"`, fill(9, 0xd2800013)},
		{"return address signed twice", `in "signer": follows the signing of the return address`, func(p *pair) {
			put(p.out, p.old("signer"), uint32(a64.At(p.in.At(vaddr.In(p.old("signer"))))))
		}},
		{"no landing pad at an old entry", `in "signer": has a forwarding jump in place of its landing pad`, func(p *pair) {
			put(p.out, p.old("signer"), uint32(p.word(vaddr.Out(p.old("signer"))+a64.Size)+1))
		}},
		{"signed at a forwarding jump", `in "signer": has an FDE .* that differs`, func(p *pair) {
			const negate = 0x2d
			_, data := p.frame(p.old("signer"))
			at := slices.Index(data, negate)
			data[at-1], data[at+1] = data[at-1]-1, data[at+1]+1
		}},
		{"landing pad after a call", `in the new "marking": is not followed by bti`, fill(10, 0xd503249f)},
		{"sign state", `in the new "signer": unwinds differently`, func(p *pair) {
			const negate = 0x2d
			_, data := p.frame(p.now("signer"))
			data[slices.Index(data, negate)] = 0
		}},
		{"exclusive store", `"locker": is an exclusive load whose store is now`, func(p *pair) {
			p.replaceWord(hole(7), 0x885f7c01)
			p.replaceWord(hole(8), 0x88027c01)
		}},
		{"instruction of a veneer", `in the new "veneered": has the word`, func(p *pair) { p.flip(p.findWord("veneered", isWord(0xb9400402)), 1<<11) }},
		{"erratum 835769", `in the new "veneered": ends a sequence .* 835769`, func(p *pair) { p.replaceWord(0xb9400402, 0x9b0a2d29) }},
		{"erratum 843419", `in the new "long": starts a sequence .* 843419`, func(p *pair) {
			const adrp, store, load = 0x90000009, 0xf90003ea, 0xf940012b // adrp x9; str x10, [sp]; ldr x11, [x9]
			now := vaddr.Out(p.now("long"))
			now += (a64.PageSize - 2*a64.Size - now) % a64.PageSize
			old := p.origin(now)
			for i, word := range []a64.Word{adrp, store, load} {
				p.setEverywhere(old+vaddr.In(i*a64.Size), word)
			}
			pages := uint32(int32(old/a64.PageSize) - int32(now/a64.PageSize))
			put(p.out, uint32(now), adrp|pages&3<<29|pages>>2&0x7ffff<<5)
		}},
	})
}

func TestARM64FarFaults(t *testing.T) {
	t.Parallel()
	const readsX16 = 0x9100060f // add x15, x16, #1
	expectFaults(t, arm64Shuffled(t, arm64GCC+arm64Marked+" -DFAR"), []fault{
		{"x16 at a forwarding jump", `in "pinned": changes x16, which the code at .* reads`, fill(6, readsX16)},
		{"x16 at a call", `in the new ".*": changes x16, which the code at .* "unmoved_number" reads`, fill(13, readsX16)},
		{"jump to no landing pad", `in the new "jumper": branches through a register to .* no bti`, func(p *pair) {
			p.flip(p.findWord("jumper", isWord(farReturn)), farReturn^farJump)
		}},
		{"guarded control stack", `returns to where no call came from`, func(p *pair) {
			const valueOffset, guardedStack = 24, 4
			p.in.Section(".note.gnu.property").Data[valueOffset] |= guardedStack
		}},
		{"callee", `in the new "signer": leads to`, func(p *pair) { p.flip(p.findWord("signer", isWord(linkToSecondNext))-a64.Size, 4<<10) }},
		{"unwinding in a forwarding jump", `in "signer": is the rest of a forwarding jump, and unwinds differently`, func(p *pair) {
			const negate = 0x2d
			_, data := p.frame(p.old("signer") + a64.Size)
			data[len(data)-1] = negate
		}},
	})
}
