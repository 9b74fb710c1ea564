package unwind

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// debugFDE is an FDE of .debug_frame, which differs from .eh_frame in its headers only.
type debugFDE struct {
	vaddr.InRange
	cie     *cie
	program []byte
}

// readDebugFrame returns the FDEs of the code that the linker kept, in address order.
func readDebugFrame(section []byte) (fdes []debugFDE, err error) {
	cies := map[uint64]*cie{}
	for offset := 0; offset < len(section); {
		r, id, isCIE := debugRecord(section, uint64(offset))
		if !isCIE && r.more() {
			if cies[id] == nil {
				header, _, isCIE := debugRecord(section, id)
				if cies[id] = new(readCIE(&header, 0)); !isCIE || header.err != nil {
					r.fail(cmp.Or(header.err, errRange))
				}
			}
			start, size := r.number(udata8), r.number(udata8)
			if cies[id].augmented {
				r.block()
			}
			if start > 1 && start < math.MaxInt32 && size > 0 {
				fdes = append(fdes, debugFDE{vaddr.Between(uint32(start), r.narrow(start+uint64(r.narrow(size)))), cies[id], r.data[r.pos:]})
			}
		}
		if r.err != nil {
			return nil, fmt.Errorf("a record at %#x that can't be read: %w", offset, r.err)
		}
		offset = len(r.data)
	}
	slices.SortStableFunc(fdes, func(a, b debugFDE) int { return cmp.Compare(a.Start, b.Start) })
	// Code that the linker has folded has an FDE for each of its names.
	kept := fdes[:0]
	for _, fde := range fdes {
		if len(kept) == 0 || kept[len(kept)-1].End <= fde.Start {
			kept = append(kept, fde)
		}
	}
	return kept, nil
}

// debugRecord returns a reader that stands after the record's ID and ends with it.
func debugRecord(section []byte, offset uint64) (r reader, id uint64, isCIE bool) {
	r = reader{data: section}
	r.bytes(offset)
	format, cieID := udata4, uint64(math.MaxUint32)
	length := r.number(udata4)
	if length == math.MaxUint32 {
		format, cieID, length = udata8, math.MaxUint64, r.number(udata8)
	}
	start := r.pos
	if r.bytes(length); r.err != nil {
		return r, 0, false
	}
	if r.data, r.pos = section[:r.pos], start; length > 0 {
		id = r.number(format)
	}
	return r, id, id == cieID
}

// DebugFrames returns the records that describe the fragments, to be appended to section, a .debug_frame.
func DebugFrames(section []byte, base vaddr.Base, fragments []addrmap.Fragment, workers parallel.Workers) ([]byte, error) {
	fdes, err := readDebugFrame(section)
	if err != nil {
		return nil, err
	}
	// One CIE with no rules and a data alignment of 1 can serve any FDE.
	const returnColumn = 16
	header := endDebugRecord([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 1, 0, 1, 1, returnColumn})
	records, machines := make([][]byte, len(fragments)), make([]machine, workers.Count())
	err = workers.Try(len(fragments), func(worker, i int) error {
		f, m := &fragments[i], &machines[worker]
		sources := fdesOf(f, fdes)
		if len(sources) == 0 {
			return nil
		}
		m.reset()
		for _, source := range sources {
			fde := &fdes[source]
			if _, err := m.run(fde.cie, fde.program, fde.InRange); err != nil || fde.cie.returnColumn != returnColumn {
				return fmt.Errorf("rules for the code at %#x that can't follow it: %w", fde.Start, cmp.Or(err, errRange))
			}
		}
		var pieces []addrmap.Piece
		for _, p := range f.Pieces {
			if p.New >= f.Start {
				p.New -= f.Start
				pieces = append(pieces, p)
			}
		}
		record := binary.LittleEndian.AppendUint32(make([]byte, 4, 64), uint32(len(section)))
		record = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(record, uint64(f.Start)), uint64(f.Size))
		w := programWriter{rowTable: &m.rowTable, out: record, dataAlign: 1, now: blankState()}
		records[i] = endDebugRecord(w.appendProgram(pieces))
		return nil
	})
	return append(header, slices.Concat(records...)...), err
}

// fdesOf returns the positions of the FDEs that a fragment's code comes from, or none unless they cover all of it.
func fdesOf(f *addrmap.Fragment, fdes []debugFDE) (sources []int) {
	for _, p := range f.Pieces {
		// Added code has the rules of its origin, which may be the end of the function.
		origin := vaddr.Between(p.Old, p.Old+p.OldSize)
		for addr := origin.Start; p.New >= f.Start && (addr < origin.End || addr == origin.Start); {
			i := sort.Search(len(fdes), func(i int) bool { return fdes[i].End > addr })
			if i == len(fdes) || fdes[i].Start > addr {
				if p.Kind != addrmap.Added {
					return nil
				}
				break
			}
			sources, addr = append(sources, i), fdes[i].End
		}
	}
	slices.Sort(sources)
	return slices.Compact(sources)
}

// endDebugRecord pads a record to the size of an address, and fills in its length.
func endDebugRecord(record []byte) []byte {
	return endRecord(append(record, make([]byte, -len(record)&7)...), 0)
}
