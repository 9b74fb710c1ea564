package dwarf

import (
	"errors"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

var errCutShort = errors.New("data that is cut short")

// readError returns nil or errCutShort. The package's errors are worded to follow "the unit has".
func readError(r *wire.Reader) error {
	if r.Err != nil {
		return errCutShort
	}
	return nil
}

// dwarf64Mark, in place of a record's length, says that the length and all offsets take 8 bytes.
const dwarf64Mark = 0xffffffff

// readRecord steps over a record that starts with its length, as units and tables do. The reader that
// it returns stands after the length and ends with the record. offsetSize is 4, or 8 in 64-bit DWARF.
func readRecord(r *wire.Reader) (body wire.Reader, offsetSize int) {
	length, offsetSize := r.Fixed(4), 4
	if length == dwarf64Mark {
		length, offsetSize = r.Fixed(8), 8
	}
	start := r.Pos
	r.Bytes(length)
	return wire.Reader{Data: r.Data[:r.Pos], Pos: start, Err: r.Err}, offsetSize
}

// lengthSize returns the number of bytes that a record's length takes, with dwarf64Mark.
func lengthSize(offsetSize int) int { return 2*offsetSize - 4 }

func appendLength(dst []byte, offsetSize int, length int) []byte {
	if offsetSize == 8 {
		dst = wire.AppendFixed(dst, 4, dwarf64Mark)
	}
	return wire.AppendFixed(dst, offsetSize, uint64(length))
}

// setLength fills in the initial length of a whole record.
func setLength(record []byte, offsetSize int) {
	appendLength(record[:0], offsetSize, len(record)-lengthSize(offsetSize))
}
