package training

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/internal/paths"
)

// journalMagic ends in the format's version.
const journalMagic = "postlink swap 1\n"

// journal is all that it takes to undo a swap. Its file is the magic, the
// header, the three byte strings and a checksum of all that.
type journal struct {
	journalHeader
	original, instrumented []byte
	// capabilities is the security.capability attribute, which any write removes.
	capabilities []byte
}

type journalHeader struct {
	Mode               uint32
	Accessed, Modified int64 // in nanoseconds
	Sizes              [3]uint64
}

func (j *journal) strings() [3]*[]byte {
	return [...]*[]byte{&j.original, &j.instrumented, &j.capabilities}
}

func journalPath(path string) string {
	return paths.Suffixed(filepath.Join(filepath.Dir(path), "."+filepath.Base(path)), ".postlink-swap")
}

// write makes the journal durable, before the file that it protects is touched.
func (j *journal) write(file *os.File) error {
	parts := [][]byte{nil}
	for i, s := range j.strings() {
		j.Sizes[i] = uint64(len(*s))
		parts = append(parts, *s)
	}
	var err error
	if parts[0], err = binary.Append([]byte(journalMagic), binary.LittleEndian, j.journalHeader); err != nil {
		return err
	}
	sum := xxh3.New()
	for _, part := range parts {
		_, _ = sum.Write(part) // never fails
		if _, err := file.Write(part); err != nil {
			return err
		}
	}
	if err := binary.Write(file, binary.LittleEndian, sum.Sum64()); err != nil {
		return err
	}
	// A new file's name is durable only once its folder is.
	folder, err := os.Open(filepath.Dir(file.Name()))
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), folder.Sync(), folder.Close())
}

// errUnfinished marks a journal whose writer was killed, before it could touch the file.
var errUnfinished = errors.New("unfinished journal")

func parseJournal(data []byte) (*journal, error) {
	errDamaged := errors.New("is damaged, or another version of postlink wrote it; rebuild the file beside it, and delete this one")
	if !bytes.HasPrefix(data, []byte(journalMagic)) && !bytes.HasPrefix([]byte(journalMagic), data) {
		return nil, errDamaged
	}
	j := new(journal)
	rest := data[min(len(data), len(journalMagic)):]
	headerSize, err := binary.Decode(rest, binary.LittleEndian, &j.journalHeader)
	if err != nil {
		return nil, errUnfinished
	}
	rest = rest[headerSize:]
	for i, s := range j.strings() {
		if j.Sizes[i] > uint64(len(rest)) {
			return nil, errUnfinished
		}
		*s, rest = rest[:j.Sizes[i]], rest[j.Sizes[i]:]
	}
	if len(rest) < 8 {
		return nil, errUnfinished
	}
	if len(rest) > 8 || binary.LittleEndian.Uint64(rest) != xxh3.Hash(data[:len(data)-8]) {
		return nil, errDamaged
	}
	return j, nil
}

// wrote reports whether content is the original, the instrumented copy, or what
// a kill leaves while one is being written over the other.
func (j *journal) wrote(content []byte) bool {
	if len(content) < min(len(j.original), len(j.instrumented)) {
		return false
	}
	if bytes.Equal(content, j.instrumented) {
		return true
	}
	for i, b := range content {
		if (i >= len(j.original) || j.original[i] != b) && (i >= len(j.instrumented) || j.instrumented[i] != b) {
			return false
		}
	}
	return true
}
