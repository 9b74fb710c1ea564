package wrapper

import (
	"bytes"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// extractSplitDWARF copies the .dwo files in Rust's libraries to a folder. With
// split-debuginfo=packed, rustc keeps them nowhere else.
func extractSplitDWARF(inputs []string, folder string) error {
	for _, input := range inputs {
		if filepath.Ext(input) != ".rlib" || !isRegularFile(input) {
			continue
		}
		if err := extractFrom(input, folder); err != nil {
			return fmt.Errorf("%s: %w", input, err)
		}
	}
	return nil
}

func extractFrom(archive, folder string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	for name, member := range members(file) {
		if filepath.Ext(name) != ".dwo" {
			continue
		}
		content, err := io.ReadAll(member)
		if err == nil {
			err = os.MkdirAll(folder, 0o700)
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, filepath.Base(name)), content, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// members yields the files of an archive in GNU's format, up to the first damaged one.
func members(archive io.ReaderAt) iter.Seq2[string, io.Reader] {
	const (
		magic                           = "!<arch>\n"
		nameEnd, sizeStart, sizeEnd     = 16, 48, 58
		headerSize, sizeBits, longNames = 60, 40, "//"
	)
	return func(yield func(string, io.Reader) bool) {
		var header [headerSize]byte
		if _, err := archive.ReadAt(header[:len(magic)], 0); err != nil || string(header[:len(magic)]) != magic {
			return
		}
		var names []byte
		for at := int64(len(magic)); ; {
			_, err := archive.ReadAt(header[:], at)
			size, sizeErr := strconv.ParseUint(strings.TrimSpace(string(header[sizeStart:sizeEnd])), 10, sizeBits)
			if err != nil || sizeErr != nil {
				return
			}
			content := io.NewSectionReader(archive, at+headerSize, int64(size))
			at += headerSize + int64(size+size%2)

			name := strings.TrimSpace(string(header[:nameEnd]))
			if name == longNames {
				names, _ = io.ReadAll(content)
				continue
			}
			// A long name is a slash and its offset in the table of names.
			if offset, err := strconv.ParseUint(strings.TrimPrefix(name, "/"), 10, sizeBits); err == nil && offset < uint64(len(names)) {
				line, _, _ := bytes.Cut(names[offset:], []byte("\n"))
				name = string(line)
			}
			if !yield(strings.TrimSuffix(name, "/"), content) {
				return
			}
		}
	}
}
