// Package ar reads static libraries.
package ar

import (
	"bytes"
	"io"
	"iter"
	"strconv"
	"strings"
)

// Members yields the files of an archive in GNU's format, up to the first damaged one.
func Members(archive io.ReaderAt) iter.Seq2[string, *io.SectionReader] {
	const (
		magic                           = "!<arch>\n"
		nameEnd, sizeStart, sizeEnd     = 16, 48, 58
		headerSize, sizeBits, longNames = 60, 40, "//"
	)
	return func(yield func(string, *io.SectionReader) bool) {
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
