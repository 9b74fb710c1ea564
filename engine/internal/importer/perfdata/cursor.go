package perfdata

import (
	"bytes"
	"encoding/binary"
)

// cursor reads little-endian fields. After a fault it is empty and returns zeros.
type cursor struct {
	data   []byte
	failed bool
}

func (c *cursor) fail() { c.data, c.failed = nil, true }

func (c *cursor) take(size uint64) []byte {
	if size > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	taken := c.data[:size]
	c.data = c.data[size:]
	return taken
}

// array takes n elements of so many 64-bit words.
func (c *cursor) array(n, words uint64) []byte {
	if n > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	return c.take(8 * words * n)
}

func (c *cursor) skip(words uint64) { c.array(words, 1) }

func (c *cursor) u64() uint64 {
	if len(c.data) < 8 {
		c.fail()
		return 0
	}
	return binary.LittleEndian.Uint64(c.take(8))
}

func (c *cursor) u32() uint32 {
	if len(c.data) < 4 {
		c.fail()
		return 0
	}
	return binary.LittleEndian.Uint32(c.take(4))
}

// section reads an offset and a size, and returns that part of file.
func (c *cursor) section(file []byte) []byte {
	part := cursor{data: file}
	part.take(c.u64())
	taken := part.take(c.u64())
	if part.failed {
		c.fail()
	}
	return taken
}

func (c *cursor) path() string {
	path, _, _ := bytes.Cut(c.data, []byte{0})
	return string(path)
}
