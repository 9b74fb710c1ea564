package verify_test

import (
	"debug/elf"
	"encoding/binary"
	"regexp"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/elffile"
)

func TestStartUpRelocations(t *testing.T) {
	// GNU ld gives glibc the bounds as immediates, lld as relative operands, and gold in the GOT.
	for _, command := range [][]string{{"g++"}, {"clang++-19", "-fuse-ld=lld"}, {"g++", "-fuse-ld=gold"}} {
		t.Run(strings.Join(command, " "), func(t *testing.T) {
			sample := shuffled(t, append(command, "-static")...)
			for _, bound := range []string{"__rela_iplt_start", "__rela_iplt_end"} {
				fields := sample.fieldsHolding(sample.now(bound))
				if len(fields) == 0 || sample.now(bound) == sample.old(bound) {
					t.Fatalf("%s has not moved", bound)
				}
				for _, field := range fields {
					p := sample.clone(t)
					put(p.out, field, binary.LittleEndian.Uint32(bytesAt(p.out, field))+p.old(bound)-p.now(bound))
					if err := p.check(); err == nil || !strings.Contains(err.Error(), "for a bound of the start-up relocations") {
						t.Errorf("with the old %s at %#x: got %v", bound, field, err)
					}
				}
			}
			// The program has a pointer of its own, which no relocation shows.
			p := sample.clone(t)
			for i := range p.in.Sections {
				if s := &p.in.Sections[i]; s.IsStaticRelocations() {
					s.Type = uint32(elf.SHT_NULL)
				}
			}
			binary.LittleEndian.PutUint64(p.in.Section(".data").Data, uint64(p.old("__rela_iplt_start")))
			if err := p.check(); err == nil || !strings.Contains(err.Error(), "may point to") {
				t.Errorf("with a pointer in data: got %v", err)
			}
		})
	}
}

// fieldsHolding returns the places in the output's code and GOT that hold an address, as it is or relative to their end.
func (p *pair) fieldsHolding(addr uint32) (fields []uint32) {
	for _, s := range p.out.Loaded {
		for at := 0; (s.IsCode() || s.Name == ".got") && at+4 <= len(s.Data); at++ {
			site, value := uint32(s.Addr)+uint32(at), binary.LittleEndian.Uint32(s.Data[at:])
			if value == addr || site+4+value == addr {
				fields = append(fields, site)
			}
		}
	}
	return fields
}

func TestHeaderFaults(t *testing.T) {
	// The first sample's table grows in place, and the second's moves.
	inPlace, moved := shuffled(t, "g++", "-Wl,-z,max-page-size=0x10000"), shuffled(t, "g++", "-no-pie", "-Wl,--defsym=buildID=ADDR(.note.gnu.build-id)")
	for _, c := range []struct {
		name    string
		sample  *pair
		message string
		damage  func(p *pair)
	}{
		{"new alignment", inPlace, `new segment at .* has the alignment 0x1000, which is less`, func(p *pair) { p.segment(p.now("main")).Align = elffile.PageSize }},
		{"old alignment", inPlace, `has the alignment 0x1000, and had 0x10000`, func(p *pair) { p.segment(p.old("main")).Align = elffile.PageSize }},
		{"own note", inPlace, `has moved, but holds the program's own note`, func(p *pair) {
			const ownerOffset = 12
			for _, file := range []*elffile.File{p.in, p.out} {
				copy(file.Section(".note.gnu.property").Data[ownerOffset:], "APP")
			}
		}},
		{"named section", inPlace, `".interp" has moved, but the program may find it by "stored"`, func(p *pair) {
			sym, interp := p.symbol(p.in, "stored"), p.in.Section(".interp")
			sym.Value, sym.Shndx = interp.Addr, uint16(interp.Index)
		}},
		{"stale table", moved, `holds a stale set of program headers`, func(p *pair) {
			copy(p.out.Data[p.in.Header.Phoff:], p.in.Data[p.in.Header.Phoff:][:len(p.in.Segments)*elffile.SegmentSize])
		}},
		{"page in front", moved, `the ELF header has moved`, func(p *pair) {
			// Lowering the output's first segment would take all of the file along, so the input's is raised.
			first := p.in.Segment(elf.PT_LOAD)
			first.Vaddr, first.Memsz = first.Vaddr+elffile.HeaderSize, p.out.Segment(elf.PT_LOAD).Memsz-elffile.HeaderSize
		}},
		{"shared page", moved, `does not fit its neighbours`, func(p *pair) { p.segment(uint32(p.out.Section(".phdr").Start())).Flags |= uint32(elf.PF_W) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := c.sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}
