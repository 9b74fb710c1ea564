// Package formats reads the profiles of other tools.
//
// Users bring perf.data, pprof, LLVM and BOLT files, under any name and perhaps gzipped. [Read] tells
// them apart by their content, and hands each to the subpackage for its format. All return the same
// form, which package recording defines.
package formats

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/profile/formats/boltyaml"
	"github.com/postlink/postlink/engine/internal/profile/formats/fdata"
	"github.com/postlink/postlink/engine/internal/profile/formats/llvmsample"
	"github.com/postlink/postlink/engine/internal/profile/formats/perfdata"
	"github.com/postlink/postlink/engine/internal/profile/formats/pprof"
	"github.com/postlink/postlink/engine/internal/profile/formats/preagg"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

// Gunzip returns the content of a gzip file, and any other data as it is. It removes every layer of gzip,
// because pprof's parser would unpack a remaining one with no limit on its size.
func Gunzip(data []byte) (_ []byte, err error) {
	const maxLayers = 4
	for layer := 0; bytes.HasPrefix(data, []byte{0x1f, 0x8b}); layer++ {
		if layer == maxLayers {
			return nil, fmt.Errorf("it is gzipped more than %d times over; give it uncompressed", maxLayers)
		}
		packed := data
		data, err = recording.Unpack(func() (io.Reader, error) { return gzip.NewReader(bytes.NewReader(packed)) }, recording.MaxUnpacked)
		if errors.Is(err, recording.ErrTooLarge) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("the gzip file is damaged or cut short (%w); copy it again", err)
		}
	}
	return data, nil
}

// Read parses a file of any known kind, which took packedSize bytes before Gunzip. image is
// the binary that it was recorded on, or nil. The result may point into data.
func Read(data []byte, packedSize int, image *recording.Image) (recording.Recording, error) {
	r, err := parse(data, packedSize, image)
	switch {
	case err != nil:
		return recording.Recording{}, err
	case r.Trace != nil && r.Trace.Empty():
		return recording.Recording{}, fmt.Errorf("none of its samples fell in %s; record a run in which that binary does the work", image.Path)
	case r.Trace == nil && len(r.Functions) == 0:
		return recording.Recording{}, errors.New("it holds no counts; record it again")
	}
	return r, nil
}

func parse(data []byte, packedSize int, image *recording.Image) (recording.Recording, error) {
	switch {
	case perfdata.Is(data):
		return perfdata.Read(data, image)
	case llvmsample.IsBinary(data):
		return llvmsample.ReadBinary(data)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), flat.String(data))
	if !strings.Contains(text, "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	switch {
	case err != nil:
		return recording.Recording{}, err
	case fdata.Is(text):
		return fdata.Read(text)
	case preagg.Is(text):
		return preagg.Read(text, image)
	case boltyaml.Is(text):
		if err := checkTreeSize(data, packedSize); err != nil {
			return recording.Recording{}, err
		}
		return boltyaml.Read(text, image)
	case llvmsample.IsText(text):
		return llvmsample.ReadText(text)
	}
	if err := checkTreeSize(data, packedSize); err != nil {
		return recording.Recording{}, err
	}
	r, err := pprof.Read(data, image)
	if !errors.Is(err, pprof.ErrNotPprof) {
		return r, err
	}
	for line := range recording.Lines(text) {
		return r, line.Expected("a postlink profile or counter file, perf.data, pprof, an LLVM sample profile, or BOLT's fdata, YAML or pre-aggregated profile")
	}
	return r, nil
}

// checkTreeSize applies a stricter limit to pprof and YAML, whose parsers build a tree of up to a hundred times the data's size.
func checkTreeSize(data []byte, packedSize int) error {
	const maxMiB, maxRatio = 16, 50
	if len(data) > max(maxMiB<<20, maxRatio*packedSize) {
		return fmt.Errorf("it unpacks to more than %d MiB and %d times its size, which is the limit for pprof and YAML; if it is sound, give it uncompressed", maxMiB, maxRatio)
	}
	return nil
}
