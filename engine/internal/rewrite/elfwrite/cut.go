package elfwrite

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/elffile"
)

// A section that moves to a new segment leaves a hole in its old one. Whole pages of that hole are cut
// out of the file: the segment ends before it, and what follows the hole gets a segment of its own.
//
//	input    [ .rodata  .eh_frame_hdr  .eh_frame  .gcc_except_table ][ .data ]
//	output   [ .rodata ][ .gcc_except_table ][ .data ]
//
// No address changes. Only file offsets do, by multiples of the alignment of the segments that follow.

// slide changes the file offsets of the input's bytes from an address on. A negative size wraps around.
type slide struct{ addr, size uint64 }

// shift returns how much later in the file the input's byte at addr now lies. It wraps around for one that lies earlier.
func (im *Image) shift(addr uint64) (size uint64) {
	for _, s := range append([]slide{im.codeSlide}, im.slides...) {
		if addr >= s.addr {
			size += s.size
		}
	}
	return size
}

// shifted returns the output's offset for a section or segment of the input. One without bytes may have any offset, even 0, and keeps one that would turn negative.
func (im *Image) shifted(offset, addr uint64) uint64 {
	if now := offset + im.shift(addr); int64(now) >= 0 {
		return now
	}
	return offset
}

// keptLoads returns the segments that load the input's bytes, in address order, with their offsets in the output.
func (im *Image) keptLoads() []elf.Prog64 {
	loads := slices.DeleteFunc(slices.Concat(im.segments, im.tails), func(p elf.Prog64) bool { return elf.ProgType(p.Type) != elf.PT_LOAD })
	slices.SortStableFunc(loads, func(a, b elf.Prog64) int { return cmp.Compare(a.Vaddr, b.Vaddr) })
	for i := range loads {
		if loads[i].Memsz > 0 {
			loads[i].Off = im.shifted(loads[i].Off, loads[i].Vaddr)
		}
	}
	return loads
}

// inFileOrder reports whether the segments follow each other in the file as they do in memory.
func inFileOrder(loads []elf.Prog64) bool {
	for i := 1; i < len(loads); i++ {
		if loads[i].Filesz > 0 && loads[i-1].Off+loads[i-1].Filesz > loads[i].Off {
			return false
		}
	}
	return true
}

// cutHoles cuts out the holes that moved sections have left. It splits segments at most maxSplits times, at the widest holes.
// The hole that starts at forTable, if any, is for the program headers, and is opened however narrow it is.
func (im *Image) cutHoles(maxSplits int, forTable uint64) {
	var holes []hole
	found := im.findHoles()
	if im.inset != nil {
		found = im.openInset(found)
		maxSplits -= len(im.tails)
	}
	mayWalk := len(found) > 0 && im.mayWalkImage()
	for _, h := range found {
		switch {
		case h.start == forTable:
		case mayWalk:
			// strip would cut a hole that no section covers.
			im.holdPlace(h, h.end-h.start)
		case im.isAmongLoaderTables(h):
			h = im.holdPlace(h, 1)
		}
		if !mayWalk && h.start < h.end && !im.mayCountToNote(h.start) {
			holes = append(holes, h)
		}
	}
	slices.SortStableFunc(holes, func(a, b hole) int { return cmp.Compare(b.end-b.start, a.end-a.start) })
	for _, h := range holes {
		tail, free, align := im.measure(h)
		if h.start != forTable && (free < align || tail.Filesz > 0 && maxSplits <= 0) {
			continue
		}
		im.cut(h, tail, free&^(align-1))
		if tail.Filesz > 0 && h.start != forTable {
			maxSplits--
		}
	}
}

// measure returns what follows a hole in its segment, how many bytes of the file are free, and in what steps those can be cut.
func (im *Image) measure(h hole) (tail elf.Prog64, free, align uint64) {
	loads := im.keptLoads()
	at := slices.IndexFunc(loads, func(p elf.Prog64) bool { return h.start-p.Vaddr < p.Memsz })
	p := im.segmentAt(h.start)
	tail = *p
	tail.Off, tail.Vaddr, tail.Paddr = p.Off+h.end-p.Vaddr, h.end, p.Paddr+h.end-p.Vaddr
	tail.Filesz, tail.Memsz = p.Vaddr+p.Filesz-h.end, p.Vaddr+p.Filesz-h.end
	free = h.end - h.start
	if tail.Filesz == 0 && at+1 < len(loads) && loads[at+1].Filesz > 0 {
		// The padding before the next segment adds to it.
		free += loads[at+1].Off - (loads[at].Off + p.Filesz)
	}
	return tail, free, largestAlignment(loads[at:])
}

// cut ends a segment at a hole, and takes size bytes out of the file there.
func (im *Image) cut(h hole, tail elf.Prog64, size uint64) {
	p := im.segmentAt(h.start)
	p.Filesz, p.Memsz = h.start-p.Vaddr, h.start-p.Vaddr
	if tail.Filesz > 0 {
		im.tails = append(im.tails, tail)
	}
	im.slides = append(im.slides, slide{h.end, -size})
}

// countSplits returns the number of holes that are worth a program header, and one more for an inset.
func (im *Image) countSplits() (count int) {
	if im.inset != nil {
		count++
	}
	for _, h := range im.findHoles() {
		if p := im.segmentAt(h.start); h.end < p.Vaddr+p.Memsz && h.end-h.start >= elffile.SegmentAlignment(*p) {
			count++
		}
	}
	return count
}

// segmentAt returns the header of the kept segment that loads addr, to be changed in place.
func (im *Image) segmentAt(addr uint64) *elf.Prog64 {
	for _, list := range [][]elf.Prog64{im.segments, im.tails} {
		for i := range list {
			if p := &list[i]; elf.ProgType(p.Type) == elf.PT_LOAD && addr-p.Vaddr < p.Memsz {
				return p
			}
		}
	}
	return nil
}

// hole is a run of virtual addresses that moved sections have left. It starts where a section ends, and ends at the next or with its segment.
type hole struct{ start, end uint64 }

func (im *Image) findHoles() (holes []hole) {
	loads := im.keptLoads()
	if !inFileOrder(loads) {
		return nil
	}
	for _, p := range loads {
		if elf.ProgFlag(p.Flags)&elf.PF_W != 0 || p.Filesz != p.Memsz {
			continue
		}
		// start stays 0 up to the segment's first section.
		start, isVacated := uint64(0), false
		if room := im.sectionHeaderRoom; p.Off == 0 && room.end > 0 {
			start = p.Vaddr + room.end
		}
		keep := func(addr, size uint64) {
			if start != 0 && isVacated && start < addr {
				holes = append(holes, hole{start, addr})
			}
			start, isVacated = max(start, addr+size), false
		}
		for _, old := range im.file.Loaded {
			switch s := im.Of(old); {
			case old.Addr-p.Vaddr >= p.Memsz:
			case !s.isEvicted():
				keep(s.Addr, s.Size)
			case im.emptyFrames != nil && im.emptyFrames.Addr-old.Addr < old.Size:
				// The empty table has a hole on either side.
				isVacated = true
				keep(im.emptyFrames.Addr, im.emptyFrames.Size)
				isVacated = true
			default:
				isVacated = true
			}
		}
		keep(p.Vaddr+p.Memsz, 0)
	}
	return holes
}

// holdPlace puts a section of zeros at the start of a hole, and returns what is left of that.
func (im *Image) holdPlace(h hole, size uint64) hole {
	im.placeholders = append(im.placeholders, newPlaceholder(".vacated", h.start, size))
	return hole{h.start + size, h.end}
}

func newPlaceholder(name string, addr, size uint64) *Section {
	return &Section{Name: name, Parts: [][]byte{make([]byte, size)}, Section64: elf.Section64{
		Type: uint32(elf.SHT_PROGBITS), Flags: uint64(elf.SHF_ALLOC), Addr: addr, Size: size, Addralign: 1,
	}}
}

// isAmongLoaderTables reports whether a hole lies in front of all the code and constants of a fixed-address program.
// patchelf rebuilds all that comes before the first of those, and goes wrong if it finds spare room or a cut there.
func (im *Image) isAmongLoaderTables(h hole) bool {
	return !im.file.IsPIC() && im.sectionHeaderRoom.end == 0 && !slices.ContainsFunc(im.file.Loaded, func(s *elffile.Section) bool {
		return s.Addr < h.start && s.Is(elf.SHT_PROGBITS) && s.Name != ".interp"
	})
}
