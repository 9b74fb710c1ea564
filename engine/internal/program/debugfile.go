package program

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/files"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/internal/paths"
)

// systemDebugFolder is where distributions install debug files.
const systemDebugFolder = "/usr/lib/debug"

// joinDebugFile gives a stripped binary back its symbols and debug information. Named is a file, a folder or empty.
// Only a file that the user named must fit. The binary may do without any other, so DebugFileErr keeps that error.
func (b *Binary) joinDebugFile(j *job.Job, named string) error {
	roots := []string{systemDebugFolder}
	if info, err := os.Stat(named); err == nil && info.IsDir() {
		roots = []string{named, systemDebugFolder}
	} else if named != "" {
		m, err := j.Map(named)
		if err != nil {
			return err
		}
		if err := b.join(m); err != nil {
			return fmt.Errorf("%s: is not the debug file of %s (%w); name the one from the same build", named, b.Path, err)
		}
		return nil
	}
	if b.File.HasDWARF() && len(b.File.Symbols.List) > 0 {
		return nil
	}
	var first error
	for _, path := range b.debugFilePlaces(roots) {
		if _, err := os.Stat(path); err != nil || b.IsAt(path) {
			continue
		}
		m, err := j.Map(path)
		if errors.Is(err, files.ErrIsInput) {
			return err
		} else if err != nil {
			first = cmp.Or(first, fmt.Errorf("its debug file can't be read (%w)", err))
		} else if err := b.join(m); err != nil {
			first = cmp.Or(first, fmt.Errorf("%s is not its debug file (%w)", path, err))
		} else {
			return nil
		}
	}
	if name, _ := b.File.DebugLink(); name != "" && first == nil {
		first = fmt.Errorf("its debug file %.200q is neither beside it nor in %s", name, job.Brief(roots))
	}
	b.DebugFileErr = first
	return nil
}

// debugFilePlaces lists where the debug file may be, in the order of gdb's manual ("Separate Debug Files"), and last in the roots themselves.
func (b *Binary) debugFilePlaces(roots []string) (places []string) {
	if id, _ := b.File.BuildID(); len(id.Desc) > 1 {
		for _, root := range roots {
			places = append(places, paths.Join(root, fmt.Sprintf(".build-id/%x/%x.debug", id.Desc[:1], id.Desc[1:])))
		}
	}
	name, _ := b.File.DebugLink()
	if name == "" {
		return places
	}
	// The path may lead through symbolic links, as /lib does to /usr/lib. Packages use either spelling.
	given, _ := paths.Abs(b.Path)
	resolved, _ := filepath.EvalSymlinks(given)
	for _, binary := range []string{b.Path, cmp.Or(resolved, given)} {
		folder := paths.Folder(binary)
		absolute, _ := paths.Abs(folder)
		places = append(places, paths.Join(folder, name), paths.Join(folder, ".debug/"+name))
		for _, root := range roots {
			places = append(places, paths.Join(root, absolute+"/"+name))
		}
	}
	for _, root := range roots {
		places = append(places, paths.Join(root, name))
	}
	return places
}

// join adds what m holds to the binary. Its error says why m is not the binary's debug file.
func (b *Binary) join(m *files.Mapping) error {
	debug, err := elffile.ParseDebugFile(m.Data)
	if err != nil {
		return errors.New("it is no sound ELF file")
	}
	if err := checkIdentity(b.File, debug); err != nil {
		return err
	}
	if len(debug.Symbols.List) == 0 && !debug.HasDWARF() {
		return errors.New("it has neither symbols nor DWARF")
	}
	joined, err := b.File.Join(debug)
	if err != nil {
		return err
	}
	b.File = joined
	if slices.ContainsFunc(joined.Sections, func(s elffile.Section) bool { return s.Separate }) {
		b.DebugFile = m
	}
	return nil
}

// checkIdentity goes by the build IDs if it can, since packagers compress a debug file or run dwz on it after the link's CRC was taken.
func checkIdentity(binary, debug *elffile.File) error {
	want, _ := binary.BuildID()
	got, _ := debug.BuildID()
	name, crc := binary.DebugLink()
	switch {
	case len(want.Desc) > 0 && len(got.Desc) > 0:
		if !bytes.Equal(want.Desc, got.Desc) {
			return fmt.Errorf("its build ID is %.32x, and not %.32x", got.Desc, want.Desc)
		}
	case name != "":
		if sum := crc32.ChecksumIEEE(debug.Data); sum != crc {
			return fmt.Errorf("its CRC is %08x, and not %08x", sum, crc)
		}
	default:
		return errors.New("no build ID and no " + elffile.DebugLinkSection + " ties the two together")
	}
	return nil
}
