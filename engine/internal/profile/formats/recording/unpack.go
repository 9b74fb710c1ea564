package recording

import (
	"errors"
	"io"
)

// MaxUnpacked is the most that a compressed profile may unpack to in memory.
const MaxUnpacked = 1 << 30

// ErrTooLarge is returned for a profile that unpacks past MaxUnpacked.
var ErrTooLarge = errors.New("it unpacks to more than 1 GiB, which is the limit for a compressed profile; if it is sound, give it uncompressed")

// Measure returns the length of a stream without keeping it, or ErrTooLarge once that passes limit.
func Measure(stream io.Reader, limit int64) (int64, error) {
	size, err := io.Copy(io.Discard, io.LimitReader(stream, limit+1))
	if size > limit {
		return 0, ErrTooLarge
	}
	return size, err
}

// Unpack returns the content of the stream that open starts, or ErrTooLarge if that is longer
// than limit. It reads the stream twice, so that a refusal takes no memory.
func Unpack(open func() (io.Reader, error), limit int64) ([]byte, error) {
	stream, err := open()
	if err != nil {
		return nil, err
	}
	size, err := Measure(stream, limit)
	if err != nil {
		return nil, err
	}
	if stream, err = open(); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(stream, data)
	return data, err
}
