package counters

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// File is a parsed counter file. It points into the bytes that it was parsed from.
type File struct {
	Layout
	// Description says what each counter stands for.
	Description []byte
	words       []byte
	// controlWords is 0 in a file of version 1.
	controlWords int
}

// Target is where an indirect call went, and how often.
type Target struct {
	// Addr is in the instrumented binary.
	Addr  vaddr.Out
	Count uint64
}

// Is reports whether data starts as a counter file does.
func Is(data []byte) bool {
	return bytes.HasPrefix(data, []byte(magic))
}

// Build is an instrumented build.
type Build struct {
	// Binary is the base name of the file that was instrumented.
	Binary string
	ID     [16]byte
}

// BuildOf returns the build that the start of a counter file names, or the zero Build if it is damaged.
func BuildOf(head []byte) Build {
	h, err := parseHeader(head)
	if err != nil {
		return Build{}
	}
	return Build{h.binary(), h.ID}
}

func (h *header) binary() string {
	name, _, _ := bytes.Cut(h.Binary[:], []byte{0})
	return string(name)
}

func parseHeader(data []byte) (*header, error) {
	if !Is(data) {
		return nil, errors.New("not a counter file")
	}
	h := new(header)
	headerSize, err := binary.Decode(data, binary.LittleEndian, h)
	if err != nil {
		return nil, damaged("it ends inside its header")
	}
	if h.Version < 1 || h.Version > inBytesVersion {
		return nil, fmt.Errorf("counter file of version %d, but this postlink reads versions 1 to %d; use the postlink that instrumented the program", h.Version, inBytesVersion)
	}
	if h.Checksum != xxh3.Hash(data[:headerSize-WordSize]) {
		return nil, damaged("its header has the wrong checksum")
	}
	return h, nil
}

// Parse checks a counter file. The caller adds the file's name to an error.
func Parse(data []byte) (*File, error) {
	h, err := parseHeader(data)
	if err != nil {
		return nil, err
	}
	f := &File{Layout: Layout{Binary: h.binary(), ID: h.ID, Plain: int(h.Plain), Sites: int(h.Sites), InBytes: h.Version == inBytesVersion}}
	if h.Version > 1 {
		f.controlWords = ControlWords
	}
	if f.Plain < f.controlWords {
		return nil, damaged("it has no control words")
	}
	wordsEnd := f.page() + f.CountersSize()
	if size := wordsEnd + int(h.DescriptionSize); len(data) != size {
		return nil, damaged(fmt.Sprintf("it has %d bytes, not %d", len(data), size))
	}
	f.words, f.Description = data[f.page():wordsEnd], data[wordsEnd:]
	if h.DescriptionChecksum != xxh3.Hash(f.Description) {
		return nil, damaged("its description has the wrong checksum")
	}
	return f, nil
}

func damaged(cause string) error {
	return fmt.Errorf("torn or damaged counter file: %s; copy it again, or delete it and train again", cause)
}

func (f *File) word(i int) uint64 { return binary.LittleEndian.Uint64(f.words[i*WordSize:]) }

// Count returns plain counter i.
func (f *File) Count(i int) uint64 {
	word := f.word(i)
	if f.InBytes {
		return word>>8<<7 + word&0xff
	}
	return word
}

// gateCount returns plain counter i, which is a gate's.
func (f *File) gateCount(i int) int64 {
	if f.InBytes {
		return int64(f.Count(i))
	}
	word := f.word(i)
	return int64(word>>32)*gatePeriod + int64(uint32(word)>>gateShift)
}

// raced reports whether threads have counted at the same time, and so may have lost a few counts.
func (f *File) raced() bool { return f.controlWords > 0 && f.word(racedWord) != 0 }

// Targets returns the targets that have a slot at a site, by address.
func (f *File) Targets(site int) []Target {
	var targets []Target
	for slot := range siteSlots {
		word := f.siteWord(site) + 2*slot
		count, addr := f.Count(word), f.word(word+1)
		if count == 0 || addr == 0 || addr > math.MaxUint32 {
			continue
		}
		// A target can have two slots: a reset frees them one by one, and the program may take an early one again before the reset has reached its old one.
		i, found := slices.BinarySearchFunc(targets, vaddr.Out(addr), func(t Target, addr vaddr.Out) int { return cmp.Compare(t.Addr, addr) })
		if !found {
			targets = slices.Insert(targets, i, Target{Addr: vaddr.Out(addr)})
		}
		targets[i].Count += count
	}
	return targets
}
