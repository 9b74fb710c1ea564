// Package counters reads and resets the files that instrumented programs count in.
//
// A program that writes its counts when it exits loses them if it is killed or never exits. So an
// instrumented program maps a file and counts straight in that, as do all its processes:
//
//	| header | control, counters | sites | description |
//	0        4096                        a whole page
//
// Through the control words, threads and processes take turns to count. Version 1 has none.
// A counter is a 64-bit word. A site counts the targets of one indirect call. The description has
// the names and graphs of the functions, from which [Counts] makes a profile.
//
// AArch64 can't add to memory in one quick step, and a thread that is held up between its load and its store undoes all
// that others have counted meanwhile. So in version 3 it updates only a word's lowest byte, which bounds that harm. The
// other bytes count units of 128, which now and then are carried into them atomically. Pages have 64 KiB there.
//
// The header and the description have checksums. The words can't, as they keep changing.
package counters

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/zeebo/xxh3"
)

const (
	magic   = "\x7fPLCOUNT"
	version = 2
	// inBytesVersion is that of a file whose Layout is InBytes, and largePage is its size of a page.
	inBytesVersion, largePage = 3, 64 << 10
	extension                 = ".counters"
	pageSize                  = 4096
	// maxName leaves room in a file name of 255 bytes for the ID, the
	// extension and the number that the file has while it is being made.
	maxName = 200
)

// WordSize is the size of a counter in bytes.
const WordSize = 8

// ControlWords is how many of the plain words come before the first counter.
const ControlWords = 32

// The control words, which the runtime's source explains. racedWord is set once threads have counted at the same time.
const modeWord, racedWord, enteredWord, provedWord, grantedWord = 0, 1, 17, 18, 19

// A gate's counter also says when to call the runtime. Its low half has passes<<gateShift, and its high half whole periods.
const gateShift, gatePeriod = 16, 1 << 15

// A site has slots of two words each: a count, and the address of the target that it is for, or 0
// while the slot is free. One more word counts the targets that found no slot or are outside the binary.
const (
	siteSlots = 7
	// SiteWords is the size of a site in words.
	SiteWords = 2*siteSlots + 1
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

// Layout is all of a counter file but its counts and its description.
type Layout struct {
	// Binary is the base name of the file that was instrumented.
	Binary string
	// ID tells instrumented builds apart.
	ID [16]byte
	// Plain is the number of control words and counters, and Sites that of sites.
	Plain, Sites int
	// InBytes says that the program updates only the lowest byte of a counter.
	InBytes bool
}

// page returns the size of the largest pages with which the file can be mapped.
func (l Layout) page() int {
	if l.InBytes {
		return largePage
	}
	return pageSize
}

// Digest is what the header says of a description. The zero value is that of an empty one.
type Digest struct {
	hasher xxh3.Hasher
	size   uint64
}

// Add takes the description's next bytes.
func (d *Digest) Add(part []byte) {
	_, _ = d.hasher.Write(part) // never fails
	d.size += uint64(len(part))
}

// Size returns the number of bytes, or the most that the header can hold, for which no output has room.
func (d *Digest) Size() uint32 { return uint32(min(d.size, math.MaxUint32)) }

// ID returns a value for Layout.ID. It differs between builds, since a description holds their hashes and addresses.
func (d *Digest) ID() [16]byte { return d.hasher.Sum128().Bytes() }

// Header returns the first bytes of the file. Zeros follow them to the end of the page.
func (l Layout) Header(description *Digest) []byte {
	h := header{
		Version:             version,
		Plain:               uint32(l.Plain),
		Sites:               uint32(l.Sites),
		DescriptionSize:     description.Size(),
		DescriptionChecksum: description.hasher.Sum64(),
		ID:                  l.ID,
	}
	if l.InBytes {
		h.Version = inBytesVersion
	}
	copy(h.Magic[:], magic)
	copy(h.Binary[:], l.Binary)
	data, _ := binary.Append(nil, binary.LittleEndian, h) // fails only for a type of no fixed size
	fields := data[:len(data)-WordSize]
	return binary.LittleEndian.AppendUint64(fields, xxh3.Hash(fields))
}

// FileName is the file's base name, which differs between builds.
func (l Layout) FileName() string {
	return fmt.Sprintf("%s.%x%s", l.Binary[:min(len(l.Binary), maxName)], l.ID[:4], extension)
}

// CountersSize is the size of the counter words in bytes: whole pages, and at least one.
func (l Layout) CountersSize() int {
	return max(l.siteWord(l.Sites)*WordSize+l.page()-1, l.page()) &^ (l.page() - 1)
}

// siteWord is the index of a site's first word.
func (l Layout) siteWord(site int) int {
	return l.Plain + site*SiteWords
}
