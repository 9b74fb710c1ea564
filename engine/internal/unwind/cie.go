package unwind

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// cie is a common information entry: what a group of FDEs share.
type cie struct {
	offset         uint32 // in the section
	codeAlign      int64
	dataAlign      int64
	returnColumn   uint32
	initial        []byte // the CFI that runs before each FDE's
	personality    uint32
	personalityPos int // of the pointer, in the section

	personalityEncoding, lsdaEncoding, codeEncoding encoding
	augmented, signalFrame                          bool
}

// maxFactor keeps products of alignment factors and operands inside 64 bits.
const maxFactor = 1 << 16

func readCIE(r *reader, offset uint32) cie {
	c := cie{offset: offset, personalityEncoding: omit, lsdaEncoding: omit, codeEncoding: absptr}
	version := r.byte()
	if version != 1 && version != 3 && version != 4 {
		r.fail(fmt.Errorf("unknown CIE version %d", version))
	}
	augmentation, _, _ := bytes.Cut(r.data[r.pos:], []byte{0})
	r.bytes(uint64(len(augmentation)) + 1)
	if version == 4 && (r.byte() != 8 || r.byte() != 0) {
		r.fail(errors.New("CIE is not for flat 64-bit addresses"))
	}
	c.codeAlign, c.dataAlign = int64(r.narrow(r.uleb())), r.sleb()
	if c.codeAlign > maxFactor || c.dataAlign > maxFactor || c.dataAlign < -maxFactor {
		r.fail(errRange)
	}
	if version == 1 {
		c.returnColumn = uint32(r.byte())
	} else {
		c.returnColumn = r.narrow(r.uleb())
	}
	if len(augmentation) > 0 {
		c.readAugmentation(r, augmentation)
	}
	c.initial = r.data[r.pos:]
	return c
}

func (c *cie) readAugmentation(r *reader, letters []byte) {
	if letters[0] != 'z' || len(bytes.Trim(letters[1:], "PLRS")) > 0 {
		r.fail(fmt.Errorf("unknown CIE augmentation %.16q", letters))
	}
	c.augmented = true
	size := r.narrow(r.uleb())
	end := int64(r.pos) + int64(size)
	for _, letter := range letters[1:] {
		switch letter {
		case 'P':
			c.personalityEncoding = encoding(r.byte())
			c.personalityPos = r.pos
			c.personality = r.pointer(c.personalityEncoding, 0)
		case 'L':
			c.lsdaEncoding = encoding(r.byte())
		case 'R':
			c.codeEncoding = encoding(r.byte())
		case 'S':
			c.signalFrame = true
		}
	}
	if c.codeEncoding&indirect != 0 {
		r.fail(c.codeEncoding.unsupported())
	}
	if c.lsdaEncoding != omit && c.lsdaEncoding&indirect != 0 {
		r.fail(c.lsdaEncoding.unsupported())
	}
	r.endAugmentation(end)
}

func (r *reader) endAugmentation(end int64) {
	if int64(r.pos) > end {
		r.fail(errTruncated)
	}
	r.seek(end)
}

func (c *cie) samePersonality(other *cie) bool {
	return c.personality == other.personality && c.personalityEncoding&indirect == other.personalityEncoding&indirect
}

// cieChoice names the CIE that a new FDE needs.
type cieChoice struct {
	model uint32 // index of the input CIE to take it from
	// bare drops the model's initial rules and data alignment, for functions
	// whose rows can't be expressed on top of them.
	bare bool
	lsda bool
}

// fits says whether the model can serve as it is.
func (c *cie) fits(choice cieChoice) bool {
	lsdaFits := c.lsdaEncoding == near || c.lsdaEncoding == udata4 || c.lsdaEncoding == omit && !choice.lsda
	return !choice.bare && c.codeAlign == 1 && c.codeEncoding == near && lsdaFits
}

// appendVariant appends a CIE like c that fits choice, to dst that starts at addr.
func (c *cie) appendVariant(dst []byte, addr uint32, choice cieChoice) []byte {
	start := len(dst)
	dataAlign, initial := c.dataAlign, c.initial
	if choice.bare {
		dataAlign, initial = 1, nil
	}
	version := byte(1)
	if c.returnColumn >= 0x80 {
		version = 3
	}
	dst = append(dst, 0, 0, 0, 0, 0, 0, 0, 0, version, 'z')
	dataSize := byte(1)
	if c.personalityEncoding != omit {
		dst, dataSize = append(dst, 'P'), dataSize+5
	}
	if choice.lsda {
		dst, dataSize = append(dst, 'L'), dataSize+1
	}
	dst = append(dst, 'R')
	if c.signalFrame {
		dst = append(dst, 'S')
	}
	dst = append(dst, 0, 1)
	dst = appendSLEB(dst, dataAlign)
	dst = appendULEB(dst, uint64(c.returnColumn))
	dst = append(dst, dataSize)
	if c.personalityEncoding != omit {
		dst = append(dst, byte(near|c.personalityEncoding&indirect))
		dst = appendPointer(dst, addr, near, c.personality)
	}
	if choice.lsda {
		dst = append(dst, byte(near))
	}
	dst = append(dst, byte(near))
	return endRecord(append(dst, initial...), start)
}

const recordAlign = 4

// endRecord pads the record that starts at dst[start] and fills in its length.
func endRecord(dst []byte, start int) []byte {
	for (len(dst)-start)%recordAlign != 0 {
		dst = append(dst, opNop)
	}
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}
