package amd64_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// An image at the third of these crosses a multiple of 4 GiB, so a pointer's upper half changes with its target.
var bases = []vaddr.Base{0, 0x7c000000, 0xfc000000, 0x7efffc000000}

func TestFieldsReadWhatWasWritten(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, base := range bases {
		for _, field := range []arch.Field{arch.Rel32, arch.Abs32, arch.Abs64} {
			if want := field != arch.Abs32 || base == 0; field.Reaches(base) != want {
				t.Errorf("field %d at base %#x: Reaches is not %v", field, base, want)
			}
			for i := 0; i < 100 && field.Reaches(base); i++ {
				site, target := vaddr.In(random.Int32()), vaddr.In(random.Int32())
				data := bytes.Repeat([]byte{0xaa}, 9)
				amd64.Arch().Write(field, data, base, vaddr.Unmoved(site), vaddr.Unmoved(target))
				if got, ok := field.Read(data, base, site); !ok || got != target || data[field.Size()] != 0xaa {
					t.Fatalf("field %d at base %#x: wrote %#x as % x, and read %#x", field, base, target, data, got)
				}
				if _, ok := field.Read(data[:field.Size()-1], base, site); ok {
					t.Fatalf("field %d was read from too few bytes", field)
				}
			}
		}
	}
}

func TestNarrowAbsoluteFieldsMayOverflow(t *testing.T) {
	for _, c := range []struct {
		base    vaddr.Base
		virtual uint64
		want    bool
	}{{0, 0x401000, false}, {0x7c000000, 0x7ff00000, true}, {0x7c000000, 0x80001000, false}, {0xfc000000, 0xfff00000, true}} {
		target, _ := c.base.In(c.virtual)
		if arch.Abs32.MayOverflow(c.base, target) != c.want || arch.Abs64.MayOverflow(c.base, target) {
			t.Errorf("%#x: want %v for four bytes, and false for eight", c.virtual, c.want)
		}
	}
}

func TestRelativeFieldCountsFromTheInstructionsEnd(t *testing.T) {
	code := []byte("\x48\x83\x3d\xf8\x2f\x00\x00\x00") // cmpq $0, 0x2ff8(%rip)
	var inst amd64.Inst
	if !amd64.Decode(code, &inst) {
		t.Fatal("it does not decode")
	}
	operand := inst.RelativeOperand(code, 0x1000)
	if operand.Site != 0x1003 || operand.Target != 0x4000 || !operand.Field.IsRelative() {
		t.Fatalf("the operand is %+v", operand)
	}
	amd64.Arch().Write(operand.Field, code[3:], 0, 0x9003, 0x4000)
	if moved := inst.RelativeOperand(code, 0x9000); moved.Target != 0x4000 {
		t.Errorf("the copy leads to %#x", moved.Target)
	}
}

// The linker writes every field of moved code, and some are only constants that may be addresses.
func TestWritingAnAbsoluteOperandBackChangesNothing(t *testing.T) {
	for _, base := range bases {
		for _, value := range []uint64{0, 0x401000, 1<<48 + 0x401000, uint64(base) + 0x1000, uint64(base) + 1<<48, 1<<64 - 8} {
			for _, size := range []uint8{4, 8} {
				before := binary.LittleEndian.AppendUint64(nil, value)
				after := bytes.Clone(before)
				operand, _ := amd64.AbsoluteOperand(before, size, base, 0)
				amd64.Arch().Write(operand.Field, after, base, 0, vaddr.Unmoved(operand.Target))
				if !bytes.Equal(before, after) || operand.Field.Size() != uint32(size) {
					t.Errorf("%d bytes at base %#x: % x became % x", size, base, before, after)
				}
			}
		}
	}
}

func TestRelocationKinds(t *testing.T) {
	for kind, types := range map[arch.RelocKind][]elf.R_X86_64{
		arch.RelocThroughGOT: {elf.R_X86_64_REX_GOTPCRELX, 43, 46, 49},
		arch.RelocNoAddress:  {elf.R_X86_64_GOTTPOFF, 44, 45, 47, 48, 50, 51},
		arch.RelocUnknown:    {elf.R_X86_64_PC64, elf.R_X86_64_16, 52, 1 << 20},
	} {
		for _, number := range types {
			if got := amd64.Arch().KindOf(&elffile.Relocation{Type: uint32(number)}); got != kind {
				t.Errorf("%v has kind %d, want %d", number, got, kind)
			}
		}
	}
}
