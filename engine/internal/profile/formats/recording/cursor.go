package recording

import "encoding/binary"

// Cursor reads the little-endian fields of a binary file. After a fault it is empty and returns zeros.
type Cursor struct {
	// Data is what is left to read.
	Data   []byte
	Failed bool
}

// Fail records a fault.
func (c *Cursor) Fail() { c.Data, c.Failed = nil, true }

// Take reads size bytes.
func (c *Cursor) Take(size uint64) []byte {
	if size > uint64(len(c.Data)) {
		c.Fail()
		return nil
	}
	taken := c.Data[:size]
	c.Data = c.Data[size:]
	return taken
}

// Array takes n elements of so many 64-bit words.
func (c *Cursor) Array(n, words uint64) []byte {
	if n > uint64(len(c.Data)) {
		c.Fail()
		return nil
	}
	return c.Take(8 * words * n)
}

// SkipWords passes over n 64-bit words.
func (c *Cursor) SkipWords(n uint64) { c.Array(n, 1) }

// U64 reads a 64-bit word.
func (c *Cursor) U64() uint64 {
	if len(c.Data) < 8 {
		c.Fail()
		return 0
	}
	return binary.LittleEndian.Uint64(c.Take(8))
}

// U32 reads a 32-bit word.
func (c *Cursor) U32() uint32 {
	if len(c.Data) < 4 {
		c.Fail()
		return 0
	}
	return binary.LittleEndian.Uint32(c.Take(4))
}

// Number reads a ULEB128.
func (c *Cursor) Number() uint64 {
	value, size := binary.Uvarint(c.Data)
	if size <= 0 {
		c.Fail()
		return 0
	}
	c.Data = c.Data[size:]
	return value
}

// Length reads the Number of elements in a list, each of which takes at least elementSize bytes.
func (c *Cursor) Length(elementSize int) int {
	n := c.Number()
	if n > uint64(len(c.Data)/elementSize) {
		c.Fail()
		return 0
	}
	return int(n)
}
