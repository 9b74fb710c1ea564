package training

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"github.com/postlink/postlink/engine/internal/base/wire"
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
	r := wire.At(data, uint64(len(journalMagic)))
	j.Mode, j.Accessed, j.Modified = r.U32(), int64(r.U64()), int64(r.U64())
	for i := range j.Sizes {
		j.Sizes[i] = r.U64()
	}
	for i, s := range j.strings() {
		*s = r.Bytes(j.Sizes[i])
	}
	covered := data[:r.Pos]
	checksum := r.U64()
	if r.Err != nil {
		return nil, errUnfinished
	}
	if r.More() || checksum != xxh3.Hash(covered) {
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

// setAttributes gives the file at path the capabilities, mode and times that the original had.
func (j *journal) setAttributes(path string) error {
	if len(j.capabilities) > 0 {
		if err := unix.Setxattr(path, capabilitiesAttribute, j.capabilities, 0); err != nil {
			return err
		}
	}
	if err := unix.Chmod(path, j.Mode); err != nil {
		return err
	}
	return j.setTimes(path)
}

func (j *journal) setTimes(path string) error {
	return os.Chtimes(path, time.Unix(0, j.Accessed), time.Unix(0, j.Modified))
}
