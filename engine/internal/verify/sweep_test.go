package verify_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// TestEveryByte changes each loaded byte, and each of the address map. All
// changes must be caught, but for a few that have a reason to be harmless.
func TestEveryByte(t *testing.T) {
	for _, command := range []string{"g++ -fPIE -pie -Wl,--export-dynamic-symbol=[cp]*,--hash-style=both", "clang++-19 -fno-pie -no-pie -fuse-ld=lld", "clang++-19 -fPIE -pie -fuse-ld=lld -Wl,--image-base=0x7f0000000000"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p := shuffled(t, strings.Fields(command)...)
			if len(p.claim.Tables) == 0 || len(p.claim.Overwrites) == 0 || p.out.Section(".gcc_except_table.postlink") == nil {
				t.Fatal("the sample lacks a jump table, a forwarding jump or a call-site table")
			}
			data, want := slices.Clone(p.out.Data), p.run(p.in.Data)
			tried, missed := 0, 0
			for _, offset := range p.sweptOffsets() {
				// The low bit gives the nearest wrong value; the other varies with the place.
				for _, mask := range []byte{1, 2 << (offset % 7)} {
					data[offset] ^= mask
					if tried++; p.accepts(data) && !p.isBuildID(offset) {
						if missed++; !p.mayBeHarmless(offset, mask) || !bytes.Equal(p.run(data), want) {
							t.Errorf("missed %#02x ^ %#02x at offset %#x", p.out.Data[offset], mask, offset)
						}
					}
					data[offset] ^= mask
				}
			}
			if t.Logf("%d of %d changes were harmless", missed, tried); missed > tried/200 {
				t.Error("too many changes pass as harmless")
			}
		})
	}
}

func (p *pair) sweptOffsets() (offsets []uint64) {
	add := func(start, size uint64) {
		for i := range size {
			offsets = append(offsets, start+i)
		}
	}
	for _, segment := range p.out.Segments {
		if elf.ProgType(segment.Type) == elf.PT_LOAD {
			add(segment.Off, segment.Filesz)
		}
	}
	section := p.out.Section(addrmap.NoteSection)
	for note := range section.Notes() {
		add(section.Off+note.Offset, uint64(len(note.Desc)))
	}
	return offsets
}

// isBuildID matches the build ID, whose value is arbitrary.
func (p *pair) isBuildID(offset uint64) bool {
	note, section := p.out.BuildID()
	return offset-section.Off-note.Offset < uint64(len(note.Desc))
}

// mayBeHarmless matches the bytes that can change with no effect.
func (p *pair) mayBeHarmless(offset uint64, mask byte) bool {
	i := slices.IndexFunc(p.out.Loaded, func(s *elffile.Section) bool { return s.Data != nil && offset-s.Off < s.Size })
	if i < 0 {
		return p.changesOnlyAddedOrigins(offset, mask)
	}
	switch s := p.out.Loaded[i]; {
	case s.Name == ".gcc_except_table.postlink":
		// A fragment has all its function's actions and types, though its own call sites reach only some.
		return true
	case s.Name == ".eh_frame":
		// The zeros that pad an FDE can become an advance with no rule after it, or the high part of the number before.
		const advanceBy0, advance1, advance4, moreDigits = 0x40, 2, 4, 0x80
		was, next := p.out.Data[offset], p.out.Data[offset+1]
		return was == 0 && (mask == advanceBy0 || mask == advance1 || mask == advance4) || mask == moreDigits && next == 0
	case s.IsCode():
		addr := vaddr.Out(s.Start()) + vaddr.Out(offset-s.Off)
		if elf.Machine(p.in.Header.Machine) == elf.EM_AARCH64 {
			return p.leadsTheSameWay(addr, mask)
		}
		if p.makesDetour(addr, mask) {
			return true
		}
		// The operand of a NOP that pads.
		for _, fragment := range p.claim.Fragments {
			for _, piece := range fragment.Pieces {
				var inst amd64.Inst
				if piece.Kind == addrmap.Added && vaddr.Distance(piece.New, addr) < piece.Size {
					return amd64.Decode(bytesAt(p.out, piece.New), &inst) && inst.IsNop()
				}
			}
		}
	}
	return false
}

// makesDetour matches a change to the low byte of a displacement, after which it leads to a jump to the same target.
func (p *pair) makesDetour(field vaddr.Out, mask byte) bool {
	code := bytesAt(p.out, field)
	distances := [][2]int32{{1 + int32(int8(code[0])), 1 + int32(int8(code[0]^mask))}}
	if len(code) >= 4 {
		near := int32(binary.LittleEndian.Uint32(code))
		distances = append(distances, [2]int32{4 + near, 4 + (near ^ int32(mask))})
	}
	return slices.ContainsFunc(distances, func(d [2]int32) bool {
		var inst amd64.Inst
		target, stop := field+vaddr.Out(d[0]), field+vaddr.Out(d[1])
		code := bytesAt(p.out, stop)
		return amd64.Decode(code, &inst) && inst.Flow == amd64.Jump && stop+vaddr.Out(inst.Len)+vaddr.Out(inst.Imm(code)) == target
	})
}

// changesOnlyAddedOrigins matches changes to the address map that give an added
// jump another origin. Both the jump that it follows and its target will do.
func (p *pair) changesOnlyAddedOrigins(offset uint64, mask byte) bool {
	data := slices.Clone(p.out.Data)
	data[offset] ^= mask
	changed := must(addrmap.Read(must(elffile.Parse(data))))
	for i, fragment := range changed.Fragments {
		for j := range fragment.Pieces {
			if piece := &fragment.Pieces[j]; piece.Kind == addrmap.Added {
				piece.Old = p.claim.Fragments[i].Pieces[j].Old
			}
		}
	}
	return bytes.Equal(changed.Encode(1), p.claim.Encode(1))
}

// run returns what the program prints.
func (p *pair) run(program []byte) []byte {
	emulator := ""
	if elf.Machine(p.in.Header.Machine) == elf.EM_AARCH64 {
		emulator = "qemu-aarch64 -L /usr/aarch64-linux-gnu"
	}
	// A shell copies the file, since one that this process had open for writing may be busy while another test forks.
	path := filepath.Join(p.TempDir(), "program")
	if err := os.WriteFile(path+".data", program, 0o755); err != nil {
		p.Fatal(err)
	}
	text, err := exec.CommandContext(p.Context(), "sh", "-c", `cp "$0.data" "$0" && exec timeout 10 $1 "$0"`, path, emulator).Output()
	if err != nil {
		p.Errorf("the program failed: %v", err)
	}
	return text
}
