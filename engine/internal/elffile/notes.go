package elffile

import (
	"debug/elf"
	"encoding/binary"
	"iter"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Note is one record of a note section.
type Note struct {
	Owner string
	Type  uint32
	Desc  []byte
	// Offset is that of Desc in its section.
	Offset uint64
}

const noteHeaderSize = 12

// Notes yields the whole records of a note section.
func (s *Section) Notes() iter.Seq[Note] {
	return func(yield func(Note) bool) {
		size, align := uint64(len(s.Data)), max(s.Addralign, 4)
		for at := uint64(0); s.Is(elf.SHT_NOTE) && at+noteHeaderSize <= size; {
			header := wire.At(s.Data, at)
			nameSize, descSize, kind := header.U32(), header.U32(), header.U32()
			name := at + noteHeaderSize
			desc := AlignUp(name+uint64(nameSize), align)
			end := desc + uint64(descSize)
			if end > size || !yield(Note{cString(s.Data[name:desc], 0), kind, s.Data[desc:end], desc}) {
				return
			}
			at = AlignUp(end, align)
		}
	}
}

// Property returns the four-byte value of a GNU program property, or 0.
func (f *File) Property(kind uint32) uint32 {
	const propertyNote = 5
	section := f.Section(".note.gnu.property")
	if section == nil {
		return 0
	}
	for note := range section.Notes() {
		for r := wire.At(note.Desc, 0); note.Type == propertyNote && r.More(); {
			found, size := r.U32(), r.U32()
			if value := wire.At(r.Bytes(AlignUp(uint64(size), 8)), 0); found == kind {
				return value.U32()
			}
		}
	}
	return 0
}

// EncodeNote returns a note record for a section aligned to 4 bytes.
func EncodeNote(owner string, kind uint32, desc []byte) []byte {
	note := binary.LittleEndian.AppendUint32(nil, uint32(len(owner)+1))
	note = binary.LittleEndian.AppendUint32(note, uint32(len(desc)))
	note = binary.LittleEndian.AppendUint32(note, kind)
	note = append(append(note, owner...), make([]byte, 4-len(owner)%4)...)
	return append(append(note, desc...), make([]byte, -len(desc)&3)...)
}

// BuildID returns the GNU build ID's note and its section, which is nil if there is none.
func (f *File) BuildID() (Note, *Section) {
	const gnuBuildID = 3
	for i := range f.Sections {
		for note := range f.Sections[i].Notes() {
			if note.Owner == "GNU" && note.Type == gnuBuildID {
				return note, &f.Sections[i]
			}
		}
	}
	return Note{}, nil
}

// ProbeSection holds the USDT probe notes.
const ProbeSection = ".note.stapsdt"

// Probes yields the offset in ProbeSection of each USDT probe's address, and that address.
// The field holds it as a virtual address, in eight bytes.
func (f *File) Probes() iter.Seq2[uint64, vaddr.In] { return f.probeFields(0) }

// Semaphores is Probes for the addresses of the words through which tracers enable probes. A probe without one has 0 there,
// which is yielded only if the base is 0.
func (f *File) Semaphores() iter.Seq2[uint64, vaddr.In] { return f.probeFields(16) }

func (f *File) probeFields(at uint64) iter.Seq2[uint64, vaddr.In] {
	return func(yield func(uint64, vaddr.In) bool) {
		s := f.Section(ProbeSection)
		if s == nil {
			return
		}
		for note := range s.Notes() {
			if note.Owner != "stapsdt" || uint64(len(note.Desc)) < at+8 {
				continue
			}
			if addr, ok := f.Base.In(binary.LittleEndian.Uint64(note.Desc[at:])); ok && !yield(note.Offset+at, addr) {
				return
			}
		}
	}
}

// AlignUp rounds n up to a multiple of align, a power of two.
func AlignUp[T ~int | ~uint32 | ~uint64](n, align T) T { return (n + align - 1) &^ (align - 1) }
