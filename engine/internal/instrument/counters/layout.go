// Package counters reads and resets the files that instrumented programs count in.
//
// A file is a header padded to a page, the counter words padded to a page, and
// a description of what each counter stands for. The header and the description
// have checksums. The words can't: programs change them through a shared mapping.
package counters

import (
	"encoding/binary"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

const (
	magic     = "\x7fPLCOUNT"
	version   = 1
	extension = ".counters"
	pageSize  = 4096
	wordSize  = 8
	// maxName leaves room in a file name of 255 bytes for the ID, the
	// extension and the number that the file has while it is being made.
	maxName = 200
)

// header opens the file, in little-endian order.
type header struct {
	Magic               [len(magic)]byte
	Version             uint32
	Plain, Sites        uint32
	DescriptionSize     uint32
	DescriptionChecksum uint64
	ID                  [16]byte
	Binary              [256]byte // padded with zeros
	// Checksum covers the fields before it.
	Checksum uint64
}

// Layout is all of a counter file but its counts.
type Layout struct {
	// Binary is the base name of the file that was instrumented.
	Binary string
	// ID tells instrumented builds apart.
	ID [16]byte
	// Plain counters come first, then the Sites of indirect calls.
	Plain, Sites int
	// Description says what each counter stands for. It is opaque here.
	Description []byte
}

// Header returns the first bytes of the file. Zeros follow them to the end of the page.
func (l Layout) Header() []byte {
	h := header{
		Version:             version,
		Plain:               uint32(l.Plain),
		Sites:               uint32(l.Sites),
		DescriptionSize:     uint32(len(l.Description)),
		DescriptionChecksum: xxh3.Hash(l.Description),
		ID:                  l.ID,
	}
	copy(h.Magic[:], magic)
	copy(h.Binary[:], l.Binary)
	data, _ := binary.Append(nil, binary.LittleEndian, h) // fails only for a type of no fixed size
	fields := data[:len(data)-wordSize]
	return binary.LittleEndian.AppendUint64(fields, xxh3.Hash(fields))
}

// FileName is the file's base name, which differs between builds.
func (l Layout) FileName() string {
	return fmt.Sprintf("%s.%x%s", l.Binary[:min(len(l.Binary), maxName)], l.ID[:4], extension)
}

// CountersSize is the size of the counter words in bytes: whole pages, and at least one.
func (l Layout) CountersSize() int {
	return max(l.siteWord(l.Sites)*wordSize+pageSize-1, pageSize) &^ (pageSize - 1)
}

// siteWord is the index of a site's first word.
func (l Layout) siteWord(site int) int {
	return l.Plain + site*amd64.TargetSiteWords
}
