package arm64

import (
	"debug/elf"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

const codeStart vaddr.In = 0x10000

// decoderOf returns a decoder for a file that is one section of code, and that section's range.
func decoderOf(code []byte) (*decoder, vaddr.InRange) {
	header := elf.Section64{Flags: uint64(elf.SHF_ALLOC | elf.SHF_EXECINSTR), Addr: uint64(codeStart), Size: uint64(len(code))}
	text := &elffile.Section{Section64: header, Data: code}
	return &decoder{file: &elffile.File{Data: code, Loaded: []*elffile.Section{text}}}, text.Range()
}

type plainContext struct{}

func (plainContext) IsEntered(int) bool { return false }

func (plainContext) DropsNops() bool                     { return false }
func (plainContext) FieldAt(vaddr.In) (arch.Field, bool) { return arch.Bits, true }

func FuzzAnalyses(f *testing.F) {
	// A switch, a spilled page, and a jump to a label.
	f.Add(appendInsts(nil, 0x90000001, 0x91004021, 0x38604821, 0x10000062, 0x8b218841, 0xd61f0020, ret, ret))
	f.Add(appendInsts(nil, 0x90000013, 0xf9000bf3, 0xb4000040, 0x94000000, 0xf9400be1, 0x91002021, 0xd61f0020))
	f.Fuzz(func(t *testing.T, code []byte) {
		if len(code) == 0 {
			return
		}
		d, r := decoderOf(code)
		refs := d.Scan(r, nil).References
		if !slices.IsSortedFunc(refs, func(a, b arch.Reference) int { return int(a.Site) - int(b.Site) }) {
			t.Fatal("the references are out of order")
		}
		for _, ref := range refs {
			if word := slices.Clone(d.file.At(ref.Site)[:4]); ref.IsHalf && ref.Target < vaddr.Limit && !instAt(word).isADR() {
				isa{}.WriteBits(ref.Field, word, vaddr.Unmoved(ref.Site), vaddr.Unmoved(ref.Target))
				if instAt(word) != instAt(d.file.At(ref.Site)) {
					t.Fatalf("writing back %+v gives % x", ref, word)
				}
			}
		}
		var step arch.Step
		for _, path := range []arch.Path{{Reg: arch.Displacement}, {Reg: 1}, {Reg: sp, Depth: 1}} {
			isa{}.Follow(d.file, r.Start, &path, 100, &step)
		}
		isa{}.ReadsScratch(d.file, r.Start)
		if !d.Append(r) {
			return
		}
		last := []int{len(d.words) - 1}
		for _, labels := range [][]int{nil, last} {
			d.ProveJumps(&arch.Context{
				Labels: labels, Cases: func(arch.Table, uint32) []int { return last },
				StoredLabels: func(vaddr.In, bool) []int { return labels }, NeverReturns: func(addr vaddr.In) bool { return addr%8 == 0 },
			})
		}
		d.Rewrites(plainContext{})
	})
}
