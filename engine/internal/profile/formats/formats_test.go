package formats

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"

	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

func read(data string) (recording.Recording, error) {
	plain, err := Gunzip([]byte(data))
	if err != nil {
		return recording.Recording{}, err
	}
	r, err := Read(plain, len(data), &recording.Image{Path: "app", End: 0x1000})
	r.Names = nil
	return r, err
}

func gzipped(t *testing.T, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := w.Write([]byte(text)); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextAsUsersSaveIt(t *testing.T) {
	for _, clean := range []string{
		"1 f 4 1 g 0 0 7\n1 f 9 1 f 0 0 2\n",
		"no_lbr\n1 f 4 7\n",
		"E cycles\nB 10 20 3 0\n",
		"f:10:1\n 1: 4 g:4\n 2: h:6\n  1: 6\n",
		"---\nheader:\n  profile-version: 1\nfunctions:\n  - name: f\n    exec: 3\n...\n",
	} {
		want, err := read(clean)
		if err != nil {
			t.Fatal(err)
		}
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		for _, saved := range []string{
			strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"), "\ufeff" + clean, "\n" + strings.ReplaceAll(clean, "\n", " \n\n"),
			"# note\n" + clean, strings.TrimSuffix(clean, "\n"), utf16, gzipped(t, clean), gzipped(t, gzipped(t, clean)),
		} {
			if got, err := read(saved); err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("%q: %+v, %v", saved, got, err)
			}
		}
	}
}

func TestUselessInput(t *testing.T) {
	for data, want := range map[string]string{
		"": "no counts", "\n\nhello\n": "line 3: ", "no_lbr\n": "no counts", "S 9999 1": "none of its samples",
		gzipped(t, "1 f 4 1 g 0 0 7\n")[:20]: "cut short",
	} {
		if _, err := read(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", data, err)
		}
	}
}

func TestUnpackingStopsAtTheLimit(t *testing.T) {
	// Both gzip and zstd read streams that are laid end to end as one.
	const pieces = 128
	zeros := make([]byte, recording.MaxUnpacked/pieces+8)
	bomb := strings.Repeat(gzipped(t, string(zeros)), pieces)

	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	perfRecord := func(kind uint64, body []byte) string {
		return string(append(binary.LittleEndian.AppendUint64(nil, kind|uint64(8+len(body))<<48), body...))
	}
	attr := make([]byte, 64)
	attr[4] = 64
	perf := "PERFILE2\x10\x00\x00\x00\x00\x00\x00\x00" + perfRecord(64, attr) + strings.Repeat(perfRecord(81, encoder.EncodeAll(zeros, nil)), pieces)

	// One compressed section of names, which says how large it is.
	section := append(binary.AppendUvarint(nil, recording.MaxUnpacked+1), 0)
	llvm := append(binary.AppendUvarint(nil, 0x5350524F463432<<8|4), 103)
	llvm, _ = binary.Append(llvm, binary.LittleEndian, []uint64{1, 2, 1, uint64(len(llvm) + 40), uint64(len(section))})

	for name, data := range map[string]string{
		"gzip in gzip": gzipped(t, bomb), "perf": perf, "LLVM": string(llvm) + string(section),
		"pprof": strings.Repeat(gzipped(t, strings.Repeat("\x12\x00", 1<<19)), 17), "YAML": gzipped(t, "---\n") + strings.Repeat(gzipped(t, strings.Repeat("- 1\n", 1<<18)), 17),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := read(data)
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), "unpacks to more than") || used > 64<<20 {
			t.Errorf("%s: %v, after allocating %d bytes", name, err, used)
		}
	}
}
