package perfdata

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

const (
	// maxRatio lets a long recording pass recording.MaxUnpacked, as its records are never in memory together.
	maxRatio = 200
	// maxWindow is what zstd's highest level uses.
	maxWindow = 128 << 20
)

var errTooLarge = fmt.Errorf("it unpacks to more than 1 GiB and %d times its size, which is the limit for compressed records; if it is sound, record without -z", maxRatio)

// decompress returns the stream of the compressed records.
func (f *file) decompress() (*zstd.Decoder, error) {
	pieces := make([]io.Reader, len(f.compressed))
	for i, piece := range f.compressed {
		pieces[i] = bytes.NewReader(piece)
	}
	return zstd.NewReader(io.MultiReader(pieces...), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
}

// checkUnpackedSize refuses too large a stream before any of its records is kept. It leaves damage for their reader to find.
func (f *file) checkUnpackedSize() error {
	var packed int64
	for _, piece := range f.compressed {
		packed += int64(len(piece))
	}
	if packed == 0 {
		return nil
	}
	decoder, err := f.decompress()
	if err != nil {
		return err
	}
	defer decoder.Close()
	if _, err := recording.Measure(decoder, max(recording.MaxUnpacked, maxRatio*packed)); errors.Is(err, recording.ErrTooLarge) {
		return errTooLarge
	}
	return nil
}
