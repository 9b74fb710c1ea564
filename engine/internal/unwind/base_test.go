package unwind

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// TestAbsolutePointersCountFromTheBase moves a function whose tables hold only virtual addresses.
// The new tables are relative, so they must not depend on the base.
func TestAbsolutePointersCountFromTheBase(t *testing.T) {
	const code, pad, routine, typeInfo, lsdaAddr = 0x100, 0x10c, 0x500, 0x600, 0x700
	var first Output
	for i, c := range []struct {
		base vaddr.Base
		e    encoding
	}{{0, absptr}, {0x7f00_0000_0000, absptr}, {0x1_0000_0000, udata8}, {0xf000_0000, udata4}} {
		t.Run(fmt.Sprintf("%#x", c.base), func(t *testing.T) {
			size := byte(c.e.size())
			pointer := func(addr vaddr.In) []byte { return wire.AppendFixed(nil, int(size), vaddr.Virtual(c.base, addr)) }
			number := func(n uint64) []byte { return wire.AppendFixed(nil, int(size), n) }
			s := new(section).addCIE(slices.Concat(
				[]byte{1, 'z', 'P', 'L', 'R', 0, 1, 0x78, 16, 3 + size, byte(c.e)}, pointer(routine), []byte{byte(c.e), byte(c.e)})...)
			s.addFDE(func(dst []byte) []byte {
				return slices.Concat(dst, pointer(code), number(16), []byte{size}, pointer(lsdaAddr), []byte{opAdvance | 4, opDefCFAOffset, 16})
			})
			// The pads' base is null, so the call site holds a virtual address too.
			tables := slices.Concat([]byte{byte(c.e), 3*size + 1}, number(2), number(5), pointer(pad), []byte{1, 1, 0}, pointer(typeInfo))
			lsda := slices.Concat([]byte{byte(c.e)}, number(0), []byte{byte(c.e), byte(len(tables))}, tables)
			m := move{before: must(Parse(s.data, sectionAddr, Image{Base: c.base, Memory: func(addr vaddr.In) []byte {
				return map[vaddr.In][]byte{lsdaAddr: lsda}[addr]
			}}))}

			frame := must(m.before.Load([]vaddr.InRange{vaddr.Sized[vaddr.In](code, 16)}))
			m.add(frame, pieces(code, [3]uint32{copied, 8, 8}, [3]uint32{copied, 0, 8}))
			if err := m.write(); err != nil {
				t.Fatal(err)
			}
			m.checkIndex(t)
			m.checkStates(t)
			want := fmt.Sprintf("routine %#x pad %#x, filter 1 %#x/0x0", routine, movedPad(pad), typeInfo)
			if got := newThrower(m.after, vaddr.Unmoved).throwAt(movedCode + 10); got != want {
				t.Errorf("a throw meets %q, want %q", got, want)
			}
			if i == 0 {
				first = m.out
			} else if !bytes.Equal(m.out.Except, first.Except) {
				t.Errorf("the LSDA is % x, but % x with a base of 0", m.out.Except, first.Except)
			}
		})
	}
}

// A four-byte LSDA pointer that reaches the input may not reach the output.
func TestAbsoluteLSDAPointerNeedsABaseOfZero(t *testing.T) {
	c := cie{codeAlign: 1, codeEncoding: pcrel4, lsdaEncoding: udata4}
	if choice := (cieVariant{cieChoice: cieChoice{lsda: true}}); !c.fits(choice, 0) || c.fits(choice, 0xf000_0000) {
		t.Error("the CIE must be reused with a base of 0, and only then")
	}
}

func TestDebugFramesCountFromTheBase(t *testing.T) {
	for _, base := range []vaddr.Base{0, 0x7fe0_0000, 0x7f00_0000_0000} {
		section := endDebugRecord([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 1, 0, 1, 0x78, amd64.DwarfReturnAddress, opDefCFA, amd64.DwarfStackPointer, 8})
		for _, start := range []uint64{0, 1, 1<<64 - 1, vaddr.Virtual(base, vaddr.In(0x100))} {
			section = append(section, endDebugRecord(wire.AppendFixed(wire.AppendFixed(make([]byte, 8), 8, start), 8, 16))...)
		}
		moved := addrmap.Fragment{Function: 0x100, Start: 0x900, Size: 16, Pieces: []addrmap.Piece{{Old: 0x100, New: 0x900, OldSize: 16, Size: 16}}}
		section = slices.Concat(must(DebugFrames(section, base, &amd64.Arch().Traits, &addrmap.Map{Fragments: []addrmap.Fragment{moved}}, 1))...)
		var got []vaddr.InRange
		for _, fde := range must(readDebugFrame(section, base)) {
			got = append(got, fde.InRange)
		}
		if want := []vaddr.InRange{{Start: 0x100, End: 0x110}, {Start: 0x900, End: 0x910}}; !slices.Equal(got, want) {
			t.Errorf("with the base %#x the FDEs cover %x, want %x", base, got, want)
		}
	}
}
