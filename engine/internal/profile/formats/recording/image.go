package recording

import (
	"debug/elf"
	"encoding/hex"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Image is what a reader must know of a binary to tell its addresses from those of other code in the process.
type Image struct {
	Path string
	// realName is set if Path is a symbolic link to a file of another name, which is the one that the kernel reports.
	realName string
	// BuildID is in lower-case hexadecimal, and empty if the binary has none.
	BuildID string
	// Code lists the executable segments in address order.
	Code []Segment
	// Start and End are the virtual addresses, as linked, that bound all segments.
	Start, End uint64
	base       vaddr.Base
}

// Segment is an executable PT_LOAD.
type Segment struct{ Offset, Address, Size uint64 }

// ImageOf describes the binary at path.
func ImageOf(path string, file *elffile.File) *Image {
	note, _ := file.BuildID()
	start, end := file.Extent()
	m := &Image{Path: path, BuildID: hex.EncodeToString(note.Desc), Start: vaddr.Virtual(file.Base, start), End: vaddr.Virtual(file.Base, end), base: file.Base}
	if resolved, err := filepath.EvalSymlinks(path); err == nil && filepath.Base(resolved) != filepath.Base(path) {
		m.realName = filepath.Base(resolved)
	}
	for _, s := range file.Segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD && elf.ProgFlag(s.Flags)&elf.PF_X != 0 {
			m.Code = append(m.Code, Segment{s.Off, s.Vaddr, s.Filesz})
		}
	}
	return m
}

// Bias returns what the loader added to the addresses as linked, given an executable mapping of size bytes of the file
// from offset on at start. That is not simply start-offset, because lld and mold give code an
// address that differs from its offset in the file.
func (m *Image) Bias(start, size, offset uint64) (bias uint64, ok bool) {
	// A recording does not say how large the pages were. One of 64 KiB may hold the end of one segment and the start of the next, so both ends must fit.
	for _, page := range []uint64{4 << 10, 16 << 10, 64 << 10} {
		for _, s := range slices.Backward(m.Code) {
			if offset == s.Offset&^(page-1) && offset+size == elffile.AlignUp(s.Offset+s.Size, page) {
				return start - (offset - s.Offset + s.Address), true
			}
		}
	}
	// The program has changed the protection of a part.
	for _, s := range m.Code {
		if s.Offset&^(elffile.PageSize-1) <= offset && offset < s.Offset+s.Size {
			bias, ok = start-(offset-s.Offset+s.Address), true
		}
	}
	return bias, ok
}

// Inside converts a virtual address, as linked, to an input address. It returns Outside if the binary does not span it.
func (m *Image) Inside(address uint64) vaddr.In {
	if address < m.Start || address >= m.End {
		return Outside
	}
	inside, _ := m.base.In(address)
	return inside
}

// Is reports whether a recorded file is this binary: by build-id where both
// have one, so that a renamed copy is found and another build is not.
func (m *Image) Is(file, buildID string) bool {
	if buildID == "" || m.BuildID == "" {
		return m.HasName(file)
	}
	// perf keeps 20 bytes, and old versions pad shorter ids with zeros.
	const kept = 40
	normal := func(id string) string { return strings.TrimRight(strings.ToLower(id[:min(len(id), kept)]), "0") }
	return normal(buildID) == normal(m.BuildID)
}

// HasName reports whether a recorded path ends in the binary's name.
func (m *Image) HasName(file string) bool {
	// /proc/PID/maps appends " (deleted)" to a removed file and escapes newlines, and some profilers copy that.
	listed := strings.ReplaceAll(strings.TrimSuffix(file, " (deleted)"), `\012`, "\n")
	return slices.ContainsFunc([]string{path.Base(file), path.Base(listed)}, func(name string) bool {
		return name == path.Base(m.Path) || name == m.realName
	})
}

// OtherBuild is the error for a recording of a build other than the image.
func (m *Image) OtherBuild(buildID string) error {
	return fmt.Errorf("it was recorded on build-id %s, but %s has build-id %s; import it with the binary that it was recorded on, and the result will fit later builds too", buildID, m.Path, m.BuildID)
}

// File is a program or library that a recording mentions.
type File struct{ Path, BuildID string }

// NotAmong explains that the image is none of a recording's files.
func (m *Image) NotAmong(files []File) error {
	var names []string
	for _, file := range files {
		if m.HasName(file.Path) && !m.Is(file.Path, file.BuildID) {
			return m.OtherBuild(file.BuildID)
		}
		if len(names) < 4 && strings.HasPrefix(file.Path, "/") && !strings.HasPrefix(file.Path, "//") {
			names = append(names, path.Base(file.Path))
		}
	}
	return fmt.Errorf("it does not mention %s by build-id or name (it has %q); give the binary that it was recorded on", m.Path, names)
}
