package profile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

var errDamaged = errors.New("the profile is damaged or cut short; copy or record it again")

// Profile is a view of a profile file. Its functions are sorted by Name, then
// Rank. It is safe for concurrent use, and its strings point into the file.
type Profile struct {
	hashVersion uint32
	guids       nametable.Eytzinger
	entries     []byte
	textEnds    []byte
	text        string
	bodies      []byte
}

// Is reports whether data starts like a profile.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

// Open checks data, which must not change while the profile or its strings are in use.
func Open(data []byte) (*Profile, error) {
	if !Is(data) {
		return nil, errors.New("not a postlink profile; make one with `postlink train` or `postlink profile`")
	}
	if len(data) < headerSize+checksumSize {
		return nil, errDamaged
	}
	end := len(data) - checksumSize
	r := wire.At(data[:end], uint64(len(magic)))
	if version := r.U32(); version != formatVersion {
		return nil, fmt.Errorf("the profile has format version %d and this postlink reads version %d; use the postlink that wrote it, or record it again", version, formatVersion)
	}
	if xxh3.Hash(data[:end]) != binary.LittleEndian.Uint64(data[end:]) {
		return nil, errDamaged
	}
	p := &Profile{hashVersion: r.U32()}
	guids, functions, texts, textSize := uint64(r.U32()), uint64(r.U32()), uint64(r.U32()), uint64(r.U32())
	p.guids, p.entries, p.textEnds = r.Bytes(8*guids), r.Bytes(entrySize*functions), r.Bytes(4*texts)
	p.text = flat.String(r.Bytes(textSize))
	p.bodies = r.Rest()
	if r.Err != nil {
		return nil, errDamaged
	}
	return p, nil
}

// HashVersion is the HashVersion of the postlink that wrote the profile.
func (p *Profile) HashVersion() int { return int(p.hashVersion) }

// Len is the number of functions.
func (p *Profile) Len() int { return len(p.entries) / entrySize }

// Names is the set of the GUIDs of the functions' names.
func (p *Profile) Names() nametable.Table { return p.guids }

// Ranked returns the range of the functions with this Name and Rank: a merged profile may have several builds of one.
func (p *Profile) Ranked(name string, rank uint32) (first, end int) {
	// Comparing names is faster than asking the tree, for which the name would have to be hashed with MD5.
	order := func(i int) int {
		return cmp.Or(strings.Compare(p.name(i), name), cmp.Compare(binary.LittleEndian.Uint32(p.entries[i*entrySize+4:]), rank))
	}
	first, _ = sort.Find(p.Len(), func(i int) int { return -order(i) })
	for end = first; end < p.Len() && order(end) == 0; {
		end++
	}
	return first, end
}

func (p *Profile) name(i int) string {
	name, _ := p.string(binary.LittleEndian.Uint32(p.entries[i*entrySize:]))
	return name
}

func (p *Profile) string(id uint32) (text string, ok bool) {
	if int(id) >= len(p.textEnds)/4 {
		return "", false
	}
	var start uint32
	if id > 0 {
		start = binary.LittleEndian.Uint32(p.textEnds[4*int(id)-4:])
	}
	end := binary.LittleEndian.Uint32(p.textEnds[4*int(id):])
	if start > end || int(end) > len(p.text) {
		return "", false
	}
	return p.text[start:end], true
}

// Header returns function i without its slices, which it does not decode.
func (p *Profile) Header(i int) Function {
	entry := p.entries[i*entrySize:][:entrySize]
	file, _ := p.string(binary.LittleEndian.Uint32(entry[8:]))
	return Function{
		Name:      p.name(i),
		Rank:      binary.LittleEndian.Uint32(entry[4:]),
		File:      file,
		FileRank:  binary.LittleEndian.Uint32(entry[12:]),
		Hash:      binary.LittleEndian.Uint64(entry[16:]),
		LooseHash: binary.LittleEndian.Uint64(entry[24:]),
		Entries:   binary.LittleEndian.Uint64(entry[32:]),
		Sampled:   entry[40]&flagSampled != 0,
	}
}

// body is function i's encoded slices, or nil if the file misplaces them.
func (p *Profile) body(i int) []byte {
	var start uint64
	if i > 0 {
		start = binary.LittleEndian.Uint64(p.entries[i*entrySize-8:])
	}
	end := binary.LittleEndian.Uint64(p.entries[(i+1)*entrySize-8:])
	if start > end || end > uint64(len(p.bodies)) {
		return nil
	}
	return p.bodies[start:end]
}

// Bound reports whether function i has hashes and a graph, without decoding it.
func (p *Profile) Bound(i int) bool {
	body := p.body(i)
	return len(body) > 0 && body[0] != 0
}

// Function decodes function i. Its edges and calls refer only to blocks that it has.
func (p *Profile) Function(i int) (Function, error) {
	var f Function
	if err := p.Decode(i, &f); err != nil {
		return Function{}, err
	}
	return f, nil
}

// Decode is Function, reusing the memory of f's slices.
func (p *Profile) Decode(i int, f *Function) error {
	h := p.Header(i)
	h.Blocks, h.Edges, h.Calls, h.Accesses, h.Records, h.Lines = f.Blocks, f.Edges, f.Calls, f.Accesses, f.Records, f.Lines
	*f = h
	r := bodyReader{wire.Reader{Data: p.body(i)}, p}
	r.body(f)
	if r.Err != nil || r.More() {
		return errDamaged
	}
	return nil
}

// Functions decodes every function.
func (p *Profile) Functions() ([]Function, error) {
	functions := make([]Function, p.Len())
	for i := range functions {
		var err error
		if functions[i], err = p.Function(i); err != nil {
			return nil, err
		}
	}
	return functions, nil
}
