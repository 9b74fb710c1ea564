package elffile

import (
	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
)

// Checksum identifies a file's content. It guards against mix-ups, not against forgery.
type Checksum [16]byte

// Sum returns the checksum of the joined parts. The same bytes divided into other parts give another sum.
// The number of workers makes no difference.
func Sum(workers parallel.Workers, parts ...[]byte) Checksum {
	const chunkSize = 4 << 20
	var chunks [][]byte
	for _, part := range parts {
		for at := 0; at < len(part); at += chunkSize {
			chunks = append(chunks, part[at:min(at+chunkSize, len(part))])
		}
	}
	sums := make([]xxh3.Uint128, len(chunks))
	workers.Each(len(chunks), func(_, i int) { sums[i] = xxh3.Hash128(chunks[i]) })
	return xxh3.Hash128(flat.Bytes(sums)).Bytes()
}

// Checksum returns the sum of the file's bytes, and of the symbols and relocations that it has from a debug file.
func (f *File) Checksum(workers parallel.Workers) Checksum {
	parts := [][]byte{f.Data}
	for i := range f.Sections {
		if s := &f.Sections[i]; s.Separate && !s.IsDebug() {
			parts = append(parts, s.Data)
		}
	}
	return Sum(workers, parts...)
}
