package unwind

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/base/wire"
)

// cie is a common information entry: what a group of FDEs share.
type cie struct {
	offset         uint32 // in the section
	codeAlign      int64
	dataAlign      int64
	returnColumn   uint32
	initial        []byte // the CFI that runs before each FDE's
	personality    vaddr.In
	personalityPos int // of the pointer, in the section

	personalityEncoding, lsdaEncoding, codeEncoding encoding
	augmented, signalFrame                          bool
	// usesKeyB says which key signs the return address, and hasTaggedStack that the frame has memory tags. Both are AArch64's.
	usesKeyB, hasTaggedStack bool
}

// maxFactor keeps products of alignment factors and operands inside 64 bits.
const maxFactor = 1 << 16

func readCIE(r *reader, offset uint32) cie {
	c := cie{offset: offset, personalityEncoding: omit, lsdaEncoding: omit, codeEncoding: absptr}
	version := r.Byte()
	if version != 1 && version != 3 && version != 4 {
		r.Fail(fmt.Errorf("unknown CIE version %d", version))
	}
	augmentation := r.CString()
	if version == 4 && (r.Byte() != 8 || r.Byte() != 0) {
		r.Fail(errors.New("CIE is not for flat 64-bit addresses"))
	}
	c.codeAlign, c.dataAlign = int64(r.narrow(r.ULEB())), r.SLEB()
	if c.codeAlign > maxFactor || c.dataAlign > maxFactor || c.dataAlign < -maxFactor {
		r.Fail(wire.ErrRange)
	}
	if version == 1 {
		c.returnColumn = uint32(r.Byte())
	} else {
		c.returnColumn = r.narrow(r.ULEB())
	}
	if len(augmentation) > 0 {
		c.readAugmentation(r, augmentation)
	}
	c.initial = r.Rest()
	return c
}

// readAugmentation reads the CIE's optional fields. Each letter announces one, as in "zPLR".
func (c *cie) readAugmentation(r *reader, letters []byte) {
	if letters[0] != 'z' || len(bytes.Trim(letters[1:], "PLRSBG")) > 0 {
		r.Fail(fmt.Errorf("unknown CIE augmentation %.16q", letters))
	}
	c.augmented = true
	size := r.narrow(r.ULEB())
	end := int64(r.Pos) + int64(size)
	for _, letter := range letters[1:] {
		switch letter {
		case 'P':
			c.personalityEncoding = encoding(r.Byte())
			c.personalityPos = r.Pos
			c.personality = r.pointer(c.personalityEncoding, 0)
		case 'L':
			c.lsdaEncoding = encoding(r.Byte())
		case 'R':
			c.codeEncoding = encoding(r.Byte())
		case 'S':
			c.signalFrame = true
		case 'B':
			c.usesKeyB = true
		case 'G':
			c.hasTaggedStack = true
		}
	}
	if c.codeEncoding&indirect != 0 {
		r.Fail(c.codeEncoding.unsupported())
	}
	if c.lsdaEncoding != omit && c.lsdaEncoding&indirect != 0 {
		r.Fail(c.lsdaEncoding.unsupported())
	}
	r.endAugmentation(end)
}

// endAugmentation skips the rest of the optional fields, and fails if they have run past their stated end.
func (r *reader) endAugmentation(end int64) {
	if int64(r.Pos) > end {
		r.Fail(wire.ErrTruncated)
	}
	r.seek(end)
}

func (c *cie) samePersonality(other *cie) bool {
	return c.personality == other.personality && c.personalityEncoding&indirect == other.personalityEncoding&indirect
}

// cieChoice names the CIE that a new FDE needs.
type cieChoice struct {
	template uint32 // index of the input CIE to use or to copy
	// noRules asks for a copy of the template without its initial rules and with a data alignment
	// of 1. Any row can be expressed on top of that.
	noRules bool
	// lsda says that the FDE must be able to point to an LSDA.
	lsda bool
}

// cieVariant is the CIE that a new FDE gets.
type cieVariant struct {
	cieChoice
	// moreRules is CFI that the copy runs after its initial rules.
	moreRules string
}

// fits reports whether a new FDE can use c as it is.
func (c *cie) fits(choice cieVariant, base vaddr.Base) bool {
	// Only with a base of 0 is every virtual address sure to fit in udata4.
	lsdaFits := c.lsdaEncoding == pcrel4 || c.lsdaEncoding == udata4 && base == 0 || c.lsdaEncoding == omit && !choice.lsda
	return !choice.noRules && choice.moreRules == "" && c.codeAlign == 1 && c.codeEncoding == pcrel4 && lsdaFits
}

// appendVariant appends a copy of c that is changed to fit choice. dst starts at addr.
func (c *cie) appendVariant(dst []byte, addr vaddr.Out, choice cieVariant) []byte {
	start := len(dst)
	dataAlign, initial := c.dataAlign, c.initial
	if choice.noRules {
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
	if c.usesKeyB {
		dst = append(dst, 'B')
	}
	if c.hasTaggedStack {
		dst = append(dst, 'G')
	}
	dst = append(dst, 0, 1)
	dst = wire.AppendSLEB(dst, dataAlign)
	dst = wire.AppendULEB(dst, uint64(c.returnColumn))
	dst = append(dst, dataSize)
	if c.personalityEncoding != omit {
		dst = append(dst, byte(pcrel4|c.personalityEncoding&indirect))
		dst = appendPointer(dst, addr, vaddr.Unmoved(c.personality))
	}
	if choice.lsda {
		dst = append(dst, byte(pcrel4))
	}
	dst = append(dst, byte(pcrel4))
	return endRecord(append(append(dst, initial...), choice.moreRules...), start)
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
