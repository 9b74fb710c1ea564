package elfwrite

import (
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// chunk is a run of the output that one worker writes at a time.
type chunk struct {
	offset uint64
	data   []byte
	// addr is the address of data in the input, or unpatched.
	addr vaddr.In
	// run, if set, makes the bytes, and there is no data.
	run link.Run
}

// unpatched stands in place of an address for bytes that are written as they are.
const unpatched vaddr.In = 0

// chunkSize is small enough for a chunk to stay in the cache while it is patched, hashed and written.
const chunkSize = 256 << 10

// Written is an output whose bytes are in a file.
type Written struct{ finished *Finished }

// Write writes the file to out, which must be empty, with a build ID that is derived from its content. It can be called only once.
func (f *Finished) Write(ctx context.Context, out io.WriterAt) (*Written, error) {
	im := f.image
	buffers := make([][]byte, im.workers.Count())
	sums := make([]xxh3.Uint128, len(f.chunks))
	err := im.workers.Try(len(f.chunks), func(worker, i int) error {
		c := f.chunks[i]
		switch {
		case c.run.Fill != nil:
			buffers[worker] = slices.Grow(buffers[worker][:0], int(c.run.Size))
			c.data = buffers[worker][:c.run.Size]
			c.run.Fill(c.data)
		case c.addr != unpatched:
			buffers[worker] = append(buffers[worker][:0], c.data...)
			c.data = buffers[worker]
			im.applyPatches(c.data, c.addr)
		}
		sums[i] = xxh3.Hash128(c.data)
		_, err := out.WriteAt(c.data, int64(c.offset))
		return cmp.Or(ctx.Err(), err)
	})
	if err != nil {
		return nil, err
	}
	f.chunks = nil
	if note, section := im.file.BuildID(); section != nil {
		id := sha256.Sum256(flat.Bytes(sums))
		if _, err := out.WriteAt(id[:min(len(id), len(note.Desc))], int64(im.Of(section).Off+note.Offset)); err != nil {
			return nil, err
		}
	}
	return &Written{f}, nil
}
