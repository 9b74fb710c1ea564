package verify

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
)

// commonEntry is a CIE: what a group of FDEs share.
type commonEntry struct {
	commonFacts
	addr    uint64
	number  int // its position among the CIEs
	initial cursor
}

// commonFacts are the parts of a CIE that don't depend on its place.
type commonFacts struct {
	codeAlign, returnColumn                         uint64
	dataAlign                                       int64
	personality                                     pointer
	version                                         byte
	personalityEncoding, codeEncoding, lsdaEncoding byte
	augmented                                       bool
	frameTraits
}

// frameTraits are what a CIE's letters say of a frame. The last two are AArch64's.
type frameTraits struct{ isSignalFrame, isSignedWithKeyB, hasTags bool }

// frameEntry is an FDE: how to unwind one run of code. Like all that is read from unwind tables, its addresses are virtual ones.
type frameEntry struct {
	common            *commonEntry
	begin, size, lsda uint64
	addr              uint64
	// cfi starts cfiOffset bytes after addr. A cursor in its place would make each of a great many entries larger.
	cfi       []byte
	cfiOffset uint32
	// hasSpareData says that some of its augmentation data means nothing.
	hasSpareData bool
}

func (e *frameEntry) program() cursor { return cursor{data: e.cfi, addr: e.addr + uint64(e.cfiOffset)} }

func (e *frameEntry) limit() uint64 { return e.begin + e.size }

func (e *frameEntry) covers(virtual uint64) bool { return virtual-e.begin < e.size }

// records is the content of an .eh_frame section, in its order.
type records struct {
	section cursor
	commons []*commonEntry
	// frames holds the offset of each FDE.
	frames []uint32
	// firstEnd is the address of the first terminator, or 0.
	firstEnd uint64
}

// listRecords reads the CIEs and finds the FDEs. It reads on past terminators, which some linkers leave between their inputs' records.
func listRecords(data []byte, addr uint64) (*records, error) {
	const usualRecordSize = 40
	all := &records{section: cursor{data: data, addr: addr}, frames: make([]uint32, 0, len(data)/usualRecordSize)}
	for at := 0; at+4 <= len(data); {
		start, size := addr+uint64(at), int(binary.LittleEndian.Uint32(data[at:]))
		switch {
		case size == 0:
			all.firstEnd = cmp.Or(all.firstEnd, start)
		case size < 4 || size > len(data)-at-4:
			return nil, unreadableRecord(start)
		case binary.LittleEndian.Uint32(data[at+4:]) != 0:
			all.frames = append(all.frames, uint32(at))
		default:
			body := cursor{data: data[at+8 : at+4+size], addr: start + 8}
			common := readCommon(&body, start)
			if body.bad {
				return nil, unreadableRecord(start)
			}
			common.number, all.commons = len(all.commons), append(all.commons, common)
		}
		at += 4 + size
	}
	return all, nil
}

func unreadableRecord(addr uint64) error {
	return fmt.Errorf("the unwind record at %#x can't be read", addr)
}

func (all *records) frameAddress(i int) uint64 { return all.section.addr + uint64(all.frames[i]) }

// readFrame reads FDE i into e.
func (all *records) readFrame(i int, e *frameEntry) error {
	start, data := all.frameAddress(i), all.section.data[all.frames[i]:]
	size, id := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
	n, found := slices.BinarySearchFunc(all.commons, int64(start)+4-int64(id), func(c *commonEntry, addr int64) int { return int(int64(c.addr) - addr) })
	body := cursor{data: data[8 : 4+size], addr: start + 8}
	if found {
		e.read(&body, start, all.commons[n])
	}
	if !found || body.bad {
		return unreadableRecord(start)
	}
	return nil
}

func (all *records) readFrames() ([]frameEntry, error) {
	frames := make([]frameEntry, len(all.frames))
	for i := range frames {
		if err := all.readFrame(i, &frames[i]); err != nil {
			return nil, err
		}
	}
	return frames, nil
}

func readCommon(r *cursor, addr uint64) *commonEntry {
	c := &commonEntry{addr: addr, commonFacts: commonFacts{version: r.byte(), personalityEncoding: encodingOmit, lsdaEncoding: encodingOmit}}
	letters := r.take(uint64(slices.Index(r.data, 0)))
	r.byte()
	if c.version != 1 && c.version != 3 && (c.version != 4 || r.byte() != 8 || r.byte() != 0) {
		r.fail()
	}
	c.codeAlign, c.dataAlign = r.unsigned(), r.signed()
	if c.version == 1 {
		c.returnColumn = uint64(r.byte())
	} else {
		c.returnColumn = r.unsigned()
	}
	c.augmented = len(letters) > 0
	if c.augmented {
		data := r.split(r.unsigned())
		for _, letter := range letters[1:] {
			switch letter {
			case 'P':
				c.personalityEncoding = data.byte()
				c.personality = data.pointer(c.personalityEncoding, 0)
			case 'L':
				c.lsdaEncoding = data.byte()
			case 'R':
				c.codeEncoding = data.byte()
			case 'S':
				c.isSignalFrame = true
			case 'B':
				c.isSignedWithKeyB = true
			case 'G':
				c.hasTags = true
			default:
				data.fail()
			}
		}
		if data.bad || letters[0] != 'z' || c.codeEncoding&encodingIndirect != 0 || c.lsdaEncoding != encodingOmit && c.lsdaEncoding&encodingIndirect != 0 {
			r.fail()
		}
	}
	c.initial = *r
	return c
}

func (e *frameEntry) read(r *cursor, addr uint64, common *commonEntry) {
	e.addr, e.common, e.lsda, e.hasSpareData = addr, common, 0, false
	e.begin, e.size = r.pointer(common.codeEncoding, 0).addr, r.number(common.codeEncoding)
	if common.augmented {
		data := r.split(r.unsigned())
		if common.lsdaEncoding != encodingOmit && len(data.data) > 0 {
			e.lsda = data.pointer(common.lsdaEncoding, e.begin).addr
		}
		// Only a personality routine reads the LSDA.
		e.hasSpareData = len(data.data) > 0
		if common.personalityEncoding == encodingOmit {
			e.lsda = 0
		}
		if data.bad {
			r.fail()
		}
	}
	e.cfi, e.cfiOffset = r.data, uint32(r.addr-addr)
}
