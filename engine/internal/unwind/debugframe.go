package unwind

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// debugFDE is an FDE of .debug_frame, which differs from .eh_frame in its headers only.
type debugFDE struct {
	vaddr.InRange
	cie     *cie
	program []byte
	// sizeAt is the offset of its size in the section.
	sizeAt int
}

// readDebugFrame returns the FDEs of the code that the linker kept, in address order.
func readDebugFrame(section []byte, base vaddr.Base) (fdes []debugFDE, err error) {
	cies := map[uint64]*cie{}
	for offset := 0; offset < len(section); {
		r, id, isCIE := debugRecord(section, uint64(offset))
		if !isCIE && r.More() {
			if cies[id] == nil {
				header, _, isCIE := debugRecord(section, id)
				header.base = base
				cies[id] = new(readCIE(&header, 0))
				if !isCIE || header.Err != nil {
					r.Fail(cmp.Or(header.Err, wire.ErrRange))
				}
			}
			sizeAt := r.Pos + 8
			virtual, size := r.U64(), r.U64()
			if cies[id].augmented {
				r.block()
			}
			// Linkers give discarded code the address 0, 1 or -1.
			if start, ok := base.In(virtual); ok && start > 1 && size > 0 {
				code := vaddr.Between(start, r.after(start, uint64(r.narrow(size))))
				fdes = append(fdes, debugFDE{code, cies[id], r.Rest(), sizeAt})
			}
		}
		if r.Err != nil {
			return nil, fmt.Errorf("a record at %#x that can't be read: %w", offset, r.Err)
		}
		offset = len(r.Data)
	}
	slices.SortStableFunc(fdes, func(a, b debugFDE) int { return cmp.Compare(a.Start, b.Start) })
	return fdes, nil
}

// withoutTwins keeps the first FDE of identical functions that the linker has folded into one, which still have one each.
func withoutTwins(fdes []debugFDE) []debugFDE {
	kept := fdes[:0]
	for _, fde := range fdes {
		if len(kept) == 0 || kept[len(kept)-1].End <= fde.Start {
			kept = append(kept, fde)
		}
	}
	return kept
}

// debugRecord returns a reader that stands after the record's ID and ends with it.
func debugRecord(section []byte, offset uint64) (r reader, id uint64, isCIE bool) {
	r = readerOf(section)
	r.Bytes(offset)
	format, cieID := udata4, uint64(math.MaxUint32)
	length := r.number(udata4)
	if length == math.MaxUint32 {
		format, cieID, length = udata8, math.MaxUint64, r.number(udata8)
	}
	start := r.Pos
	r.Bytes(length)
	if r.Err != nil {
		return r, 0, false
	}
	r.Data, r.Pos = section[:r.Pos], start
	if length > 0 {
		id = r.number(format)
	}
	return r, id, id == cieID
}

// endAtJumps ends each FDE after the first instruction of a long forwarding jump in it. It returns
// the section with those sizes, and a fragment for each rest. In that, the jump keeps the rules of its start.
func endAtJumps(section []byte, fdes []debugFDE, jumps []vaddr.InRange, instSize uint32) (shortened []byte, rests []addrmap.Fragment) {
	if len(jumps) == 0 {
		return section, nil
	}
	shortened = slices.Clone(section)
	for _, fde := range fdes {
		i := sort.Search(len(jumps), func(i int) bool { return jumps[i].Start >= fde.Start })
		if i == len(jumps) || !fde.Has(jumps[i].Start) {
			continue
		}
		rest := vaddr.Between(vaddr.Add(jumps[i].Start, instSize), jumps[i].End)
		binary.LittleEndian.PutUint64(shortened[fde.sizeAt:], uint64(vaddr.Distance(fde.Start, rest.Start)))
		if start := vaddr.Unmoved(rest.Start); len(rests) == 0 || rests[len(rests)-1].Start != start {
			pieces := []addrmap.Piece{{Kind: addrmap.Added, Old: jumps[i].Start, New: start, Size: rest.Size()}}
			if size := vaddr.Distance(rest.End, max(rest.End, fde.End)); size > 0 {
				pieces = append(pieces, addrmap.Piece{Kind: addrmap.Copy, Old: rest.End, OldSize: size, New: vaddr.Unmoved(rest.End), Size: size})
			}
			rests = append(rests, addrmap.Fragment{Start: start, Size: vaddr.Distance(rest.Start, max(rest.End, fde.End)), Pieces: pieces})
		}
	}
	return shortened, rests
}

// DebugFrames returns the parts of a .debug_frame that describes the new code too, given the input's section.
func DebugFrames(section []byte, base vaddr.Base, traits *arch.Traits, moves *addrmap.Map, workers parallel.Workers) ([][]byte, error) {
	fdes, err := readDebugFrame(section, base)
	if err != nil {
		return nil, err
	}
	section, fragments := endAtJumps(section, fdes, moves.LongJumps(traits.InstAlign), traits.InstAlign)
	fdes, fragments = withoutTwins(fdes), append(fragments, moves.Fragments...)
	returnColumn := traits.DwarfReturnAddress
	// All new FDEs share one CIE. It has no rules and a data alignment of 1, so that any row can be expressed.
	header := endDebugRecord([]byte{0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, 1, 0, 1, 1, returnColumn})
	records, interpreters := make([][]byte, len(fragments)), make([]interpreter, workers.Count())
	err = workers.Try(len(fragments), func(worker, i int) error {
		f, m := &fragments[i], &interpreters[worker]
		sources := fdesOf(f, fdes)
		if len(sources) == 0 {
			return nil
		}
		m.reset()
		for _, source := range sources {
			fde := &fdes[source]
			if _, err := m.run(fde.cie, fde.program, fde.InRange); err != nil || fde.cie.returnColumn != uint32(returnColumn) {
				return fmt.Errorf("rules for the code at %#x that can't follow it: %w", vaddr.Virtual(base, fde.Start), cmp.Or(err, wire.ErrRange))
			}
		}
		// Bytes that were kept in front of the function's entry are no code.
		pieces := make([]addrmap.LocalPiece, 0, len(f.Pieces))
		for _, p := range f.Pieces {
			if p.New >= f.Start {
				pieces = append(pieces, p.Local(f.Start))
			}
		}
		record := binary.LittleEndian.AppendUint32(make([]byte, 4, 64), uint32(len(section)))
		record = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(record, vaddr.Virtual(base, f.Start)), uint64(f.Size))
		w := programWriter{rowTable: &m.rowTable, out: record, dataAlign: 1, now: blankState()}
		records[i] = endDebugRecord(w.appendProgram(pieces))
		return nil
	})
	return [][]byte{section, header, slices.Concat(records...)}, err
}

// fdesOf returns the indexes of the FDEs that a fragment's code comes from. It returns none if some of that code has no FDE.
func fdesOf(f *addrmap.Fragment, fdes []debugFDE) (sources []int) {
	for _, p := range f.Pieces {
		// An added piece has no input bytes, but takes the rules at Old. That may be the
		// function's end, where it is no fault if there is no FDE.
		origin := vaddr.Sized(p.Old, p.OldSize)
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
