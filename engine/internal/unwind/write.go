package unwind

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// Placed is a fragment at its final address.
type Placed struct {
	Start       vaddr.Out
	Size        uint32
	Description *Description
	// Pad returns a landing pad's new address, which may lie in any fragment of the function. It must not
	// be Start, since an offset of 0 means "no landing pad". It is called from several goroutines.
	Pad func(old vaddr.In) vaddr.Out
}

func (p *Placed) described() bool { return p.Size > 0 && p.Description != nil && p.Description.hasFDE }

func (p *Placed) hasLSDA() bool { return p.described() && p.Description.cie.lsda }

// Output is the new .eh_frame_hdr, the new .eh_frame and the fragments' LSDAs.
type Output struct {
	Header, Frames, Except             []byte
	HeaderAddr, FramesAddr, ExceptAddr vaddr.Out
}

// slot says where a fragment's records go.
type slot struct {
	shape        lsdaShape
	lsda         uint32 // offset in Except
	fde, cie     uint32 // offsets in Frames
	lsdaEncoding encoding
	// inCIE is the part of the CFI that the CIE has taken over.
	inCIE programSpan
}

// Write lays out Except, Frames and Header, in that order, from addr, which
// must be 8-aligned. Frames and Header describe the input's code as well as
// the fragments. The input's LSDAs must stay where they are.
func (t *Table) Write(addr vaddr.Out, fragments []Placed, workers parallel.Workers) (Output, error) {
	slots := make([]slot, len(fragments))
	err := workers.Try(len(fragments), func(_, i int) (err error) {
		if p := &fragments[i]; p.hasLSDA() {
			slots[i].shape, err = p.measureLSDA(t.image.Base)
		}
		return err
	})
	if err != nil {
		return Output{}, err
	}

	exceptSize := placeLSDAs(fragments, slots)
	framesAddr := alignUp(int(addr)+exceptSize, 8)
	newCIEs := t.placeCIEs(vaddr.Add(vaddr.Out(framesAddr), t.recordsSize()), fragments, slots)
	framesSize, keys := placeFDEs(int(t.recordsSize())+len(newCIEs), fragments, slots)
	const terminatorSize = 4
	framesSize += terminatorSize
	headerAddr := alignUp(framesAddr+framesSize, 4)
	if headerAddr+HeaderSize(len(t.FDEs)+len(keys)) > math.MaxInt32 {
		return Output{}, errors.New("the new unwind tables would end more than 2 GiB into the image")
	}

	out := Output{
		Except: make([]byte, exceptSize), ExceptAddr: addr,
		Frames: make([]byte, framesSize), FramesAddr: vaddr.Out(framesAddr),
		HeaderAddr: vaddr.Out(headerAddr),
	}
	copy(out.Frames[t.recordsSize():], newCIEs)
	workers.Each(len(fragments), func(_, i int) {
		if p := &fragments[i]; p.described() {
			out.writeFragment(p, &slots[i])
		}
	})
	workers.Run(
		func() { err = t.copyRecords(out.Frames, out.FramesAddr, workers) },
		func() { out.Header = t.header(out.HeaderAddr, out.FramesAddr, vaddr.SortKeys(keys)) },
	)
	if err != nil {
		return Output{}, err
	}
	return out, nil
}

func placeLSDAs(fragments []Placed, slots []slot) (size int) {
	for i := range fragments {
		if p := &fragments[i]; p.hasLSDA() {
			slots[i].lsda = uint32(size)
			size += slots[i].shape.size(p.Description.handlers)
		}
	}
	return size
}

// placeCIEs gives each fragment a CIE, and returns the encoding of the CIEs that had to be added.
// Those go after the input's records, at addr.
func (t *Table) placeCIEs(addr vaddr.Out, fragments []Placed, slots []slot) (added []byte) {
	offsets, savings := map[cieVariant]uint32{}, map[cieVariant]int{}
	for i := range fragments {
		if d := fragments[i].Description; fragments[i].described() && d.firstRules.end > 0 {
			savings[d.sharingCIE()] += int(d.firstRules.end - d.firstRules.start)
		}
	}
	for i := range fragments {
		if !fragments[i].described() {
			continue
		}
		d, s := fragments[i].Description, &slots[i]
		choice := cieVariant{cieChoice: d.cie}
		// A cold fragment starts with its function's registers saved, mostly in one of a few ways. Each of those is worth a CIE.
		const usualCIESize = 32
		if sharing := d.sharingCIE(); savings[sharing] > usualCIESize+2*len(sharing.moreRules) {
			choice, s.inCIE = sharing, d.firstRules
		}
		template := &t.cies[choice.template]
		if template.fits(choice, t.image.Base) {
			s.cie, s.lsdaEncoding = t.newOffset(template.offset), template.lsdaEncoding
			continue
		}
		if _, found := offsets[choice]; !found {
			offsets[choice] = t.recordsSize() + uint32(len(added))
			added = template.appendVariant(added, addr, choice)
		}
		s.cie, s.lsdaEncoding = offsets[choice], omit
		if choice.lsda {
			s.lsdaEncoding = pcrel4
		}
	}
	return added
}

// sharingCIE returns the CIE that would take over the fragment's first rules.
func (d *Description) sharingCIE() cieVariant {
	return cieVariant{d.cie, string(d.program[d.firstRules.start:d.firstRules.end])}
}

// placeFDEs lays the FDEs out from offset. It returns their end, and for each
// a vaddr.SortKey of its code's address and its own offset, for the header.
func placeFDEs(offset int, fragments []Placed, slots []slot) (end int, keys []uint64) {
	keys = make([]uint64, 0, len(fragments))
	for i := range fragments {
		if p := &fragments[i]; p.described() {
			slots[i].fde = uint32(offset)
			keys = append(keys, vaddr.SortKey(p.Start, uint32(offset)))
			offset += fdeSize(len(p.Description.program)-int(slots[i].inCIE.end-slots[i].inCIE.start), slots[i].lsdaEncoding != omit)
		}
	}
	return offset, keys
}

// fdeSize returns the size of a new FDE with that many bytes of CFI.
func fdeSize(program int, hasLSDAField bool) int {
	// The length, the CIE, the code's start and size, and the size of the optional fields.
	size := 4*4 + 1 + program
	if hasLSDAField {
		size += 4
	}
	return alignUp(size, recordAlign)
}

// writeFragment writes a fragment's LSDA and FDE. It appends to slices that end at
// the slot's offsets, and so fills the room that was measured for it in out.
func (out *Output) writeFragment(p *Placed, s *slot) {
	var lsda vaddr.Out
	if p.Description.cie.lsda {
		lsda = vaddr.Add(out.ExceptAddr, s.lsda)
		p.appendLSDA(out.Except[:s.lsda], out.ExceptAddr, s.shape)
	}
	fde := binary.LittleEndian.AppendUint32(out.Frames[:s.fde+4], s.fde+4-s.cie)
	fde = appendPointer(fde, out.FramesAddr, p.Start)
	fde = binary.LittleEndian.AppendUint32(fde, p.Size)
	switch s.lsdaEncoding {
	case omit:
		fde = append(fde, 0)
	case udata4:
		// cie.fits accepts this encoding only if the base is 0.
		fde = wire.AppendFixed(append(fde, 4), 4, vaddr.Virtual(0, lsda))
	default:
		fde = appendPointer(append(fde, 4), out.FramesAddr, lsda)
	}
	program := p.Description.program
	endRecord(append(append(fde, program[:s.inCIE.start]...), program[s.inCIE.end:]...), int(s.fde))
}

// HeaderSize returns the size of an .eh_frame_hdr that lists that many FDEs.
func HeaderSize(fdes int) int { return 12 + 8*fdes }

// header encodes .eh_frame_hdr, for the input's FDEs and the sorted keys of the new ones.
func (t *Table) header(addr, framesAddr vaddr.Out, keys []uint64) []byte {
	old := t.FDEs
	count := len(old) + len(keys)
	// libgcc does a binary search only in a table of exactly this encoding.
	dst := append(make([]byte, 0, HeaderSize(count)), 1, byte(pcrel4), byte(udata4), byte(datarel|sdata4))
	dst = appendPointer(dst, addr, framesAddr)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(count))
	for range count {
		var start vaddr.Out
		var offset uint32
		if len(keys) == 0 || len(old) > 0 && vaddr.Unmoved(old[0].Start) <= vaddr.Out(keys[0]>>32) {
			start, offset, old = vaddr.Unmoved(old[0].Start), t.newOffset(old[0].Offset), old[1:]
		} else {
			start, offset, keys = vaddr.Out(keys[0]>>32), uint32(keys[0]), keys[1:]
		}
		dst = binary.LittleEndian.AppendUint32(dst, vaddr.Distance(addr, start))
		dst = binary.LittleEndian.AppendUint32(dst, vaddr.Distance(addr, framesAddr)+offset)
	}
	return dst
}
