package golang

import (
	"errors"
	"fmt"
	"go/version"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/wire"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// release holds what differs between releases of Go, which the magic number of their tables does not show.
// TestReleases compares it, and all that this package takes to be the same in each, with the release's own runtime.
// docs/architecture.md says how to add one.
type release struct {
	name string
	// moduleSection holds runtime.firstmoduledata, perhaps among other data.
	moduleSection string
	moduleSize    uint32
	// moduleOffsets has the fields of moduledata that moduleStart has not, or has elsewhere.
	moduleOffsets map[string]uint32
	// kindMask takes the flags off a type's kind.
	kindMask uint8
	// mapSize is the size of a map's type, and mapSizeWith the same under a GOEXPERIMENT that changes it.
	mapSize     uint32
	mapSizeWith map[string]uint32
	funcValues  funcValuesPlace
}

// funcValuesPlace says where the linker puts the funcvals that capture nothing.
type funcValuesPlace uint8

const (
	// amongFuncData is in one group with the stack maps and inline trees.
	amongFuncData funcValuesPlace = iota
	// afterStrings is in a group of their own in .rodata.
	afterStrings
	// inOwnSection is in a group that fills .go.func.
	inOwnSection
)

// releases returns those that this package knows, oldest first.
func releases() []release {
	return []release{{
		name: "go1.25", moduleSection: ".noptrdata", moduleSize: 584,
		moduleOffsets: map[string]uint32{"gofunc": 320, "textsectmap": 328, "itablinks": 376, "pluginpath": 424, "modulename": 488, "bad": 529, "next": 576},
		kindMask:      31, mapSize: 112, mapSizeWith: map[string]uint32{"noswissmap": 88}, funcValues: amongFuncData,
	}, {
		name: "go1.26", moduleSection: ".go.module", moduleSize: 592,
		moduleOffsets: map[string]uint32{"gofunc": 320, "epclntab": 328, "textsectmap": 336, "itablinks": 384, "pluginpath": 432, "modulename": 496, "bad": 537, "next": 584},
		kindMask:      255, mapSize: 112, funcValues: afterStrings,
	}, {
		name: "go1.27", moduleSection: ".go.module", moduleSize: 568,
		moduleOffsets: map[string]uint32{"itaboffset": 320, "itabsize": 328, "gofunc": 344, "epclntab": 352, "textsectmap": 360, "pluginpath": 408, "modulename": 472, "bad": 513, "next": 560},
		kindMask:      255, mapSize: 136, funcValues: inOwnSection,
	}}
}

// moduleStart returns the offsets of the fields of moduledata that no known release has moved.
func moduleStart() map[string]uint32 {
	return map[string]uint32{
		"pcHeader": 0, "funcnametab": 8, "cutab": 32, "filetab": 56, "pctab": 80, "pclntable": 104, "ftab": 128, "findfunctab": 152,
		"minpc": 160, "maxpc": 168, "text": 176, "noptrdata": 192, "enoptrdata": 200, "gcdata": 280, "types": 296,
	}
}

// ErrUnknownRelease marks a sound program that only a later postlink can rewrite.
var ErrUnknownRelease = errors.New("whose runtime tables postlink does not know")

func releaseOf(file *elffile.File) (release, error) {
	known := releases()
	advice := fmt.Sprintf("build it with %s to %s", known[0].name, known[len(known)-1].name)
	full := versionOf(file)
	if full == "" {
		return release{}, errors.New("is a Go program that does not say which Go built it; " + advice)
	}
	// Experiments follow a space or a dash.
	built, experiments, _ := strings.Cut(full, "X:")
	name, _, _ := strings.Cut(built, " ")
	i := slices.IndexFunc(known, func(r release) bool { return r.name == version.Lang(name) })
	// A build from between two releases has the later one's name, and any mix of their layouts.
	if i < 0 || strings.Contains(built, "devel") {
		return release{}, fmt.Errorf("was built by %.40q, %w; %s", full, ErrUnknownRelease, advice)
	}
	r := known[i]
	for experiment := range strings.SplitSeq(experiments, ",") {
		if size, ok := r.mapSizeWith[experiment]; ok {
			r.mapSize = size
		}
	}
	return r, nil
}

// versionOf reads .go.buildinfo as debug/buildinfo does. That package gives up on files whose headers patchelf has sorted.
func versionOf(file *elffile.File) string {
	const magic, flagsAt, pointerAt, textAt, isInline = "\xff Go buildinf:", 15, 16, 32, 2
	s := file.Section(".go.buildinfo")
	if s == nil || len(s.Data) < textAt || string(s.Data[:len(magic)]) != magic {
		return ""
	}
	if r := wire.At(s.Data, textAt); s.Data[flagsAt]&isInline != 0 {
		return string(r.Bytes(r.ULEB()))
	}
	// Before Go 1.18, it points to a string.
	p, r := Program{file: file}, wire.At(s.Data, pointerAt)
	header := r.U64()
	return string(p.content(Slice{Addr: p.word(header), Len: p.word(header + 8)}, 1))
}
