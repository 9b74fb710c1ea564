package index

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/arch/machines"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

const (
	magic = "PLINKIDX"
	// version changes with the layout of any record, and with what Build finds. It is also part of the keys in a memo.
	version = 26
	arrays  = 9
)

// header starts an index file. The arrays follow it, each padded to 8 bytes.
type header struct {
	Magic [8]byte
	// Sum covers all that follows it.
	Sum     elffile.Checksum
	Version uint64
	Facts
	Sizes [arrays]uint64
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	summedFrom = int(unsafe.Offsetof(header{}.Version))
)

// Is reports whether data starts as an index file does.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

// Encode returns the index file in parts, most of which point into the index.
func (x *Index) Encode(workers parallel.Workers) [][]byte {
	h := []header{{Magic: [8]byte([]byte(magic)), Version: version, Facts: x.Facts}}
	h[0].Checksum = x.File.Checksum(workers)
	parts := [][]byte{flat.Bytes(h)[:summedFrom], flat.Bytes(h)[summedFrom:]}
	for i, array := range [arrays][]byte{
		flat.Bytes(x.Funcs), flat.Bytes(x.Refs), flat.Bytes(x.Pointers), flat.Bytes(x.Labels),
		flat.Bytes(x.Tables), flat.Bytes(x.Switches), flat.Bytes(x.Names), flat.Bytes(x.NoReturnImports), flat.Bytes(x.Derived),
	} {
		h[0].Sizes[i] = uint64(len(array))
		parts = append(parts, array, make([]byte, -len(array)&7))
	}
	h[0].Sum = elffile.Sum(workers, parts[1:]...)
	return parts
}

// ErrOtherBinary is the error for an index that was made from another file.
var ErrOtherBinary = errors.New("is the index of another binary; run `postlink index` again")

// ErrOutdated is the error for an index that an earlier postlink wrote.
var ErrOutdated = errors.New("is an index of an earlier version")

var errDamaged = errors.New("is a cut or damaged index; run `postlink index` again")

// Open uses an index file in place, after checking that it is whole and belongs to file.
func Open(data []byte, file *elffile.File, workers parallel.Workers) (*Index, error) {
	if !Is(data) {
		return nil, errors.New("is not an index; make one with `postlink index`")
	}
	if len(data) < headerSize {
		return nil, errDamaged
	}
	h := flat.Records[header](data)[0]
	if 0 < h.Version && h.Version < version {
		return nil, ErrOutdated
	}
	if h.Version != version {
		return nil, fmt.Errorf("is an index of version %d, which this postlink can't read; run `postlink index` again", h.Version)
	}
	parts, rest := [][]byte{data[summedFrom:headerSize]}, data[headerSize:]
	for _, size := range h.Sizes {
		if size > uint64(len(rest)) || elffile.AlignUp(size, 8) > uint64(len(rest)) {
			return nil, errDamaged
		}
		parts, rest = append(parts, rest[:size], rest[size:elffile.AlignUp(size, 8)]), rest[elffile.AlignUp(size, 8):]
	}
	if len(rest) > 0 || elffile.Sum(workers, parts...) != h.Sum {
		return nil, errDamaged
	}
	if file.Checksum(workers) != h.Checksum {
		return nil, ErrOtherBinary
	}
	x := &Index{
		File: file, Arch: machines.Of(file), Facts: h.Facts,
		Funcs: flat.Records[Func](parts[1]), Refs: flat.Records[Ref](parts[3]), Pointers: flat.Records[Ref](parts[5]),
		Labels: flat.Records[vaddr.In](parts[7]), Tables: flat.Records[Table](parts[9]), Switches: flat.Records[Switch](parts[11]),
		Names: flat.Records[Name](parts[13]), NoReturnImports: flat.Records[vaddr.In](parts[15]), Derived: flat.Records[Ref](parts[17]),
	}
	x.directory = newDirectory(x.Funcs)
	return x, nil
}
