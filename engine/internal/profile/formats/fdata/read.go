// Package fdata reads and writes BOLT's .fdata text format, so that one recording serves both tools.
//
// A line counts a branch between two places, each a kind of symbol, a name and a hexadecimal offset.
// Here main's call at offset 0x1a went to step 300 times, with no mispredictions:
//
//	1 main 1a 1 step 0 0 300
package fdata

import (
	"strconv"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
)

const (
	// A kind is 0 for no symbol, 1 for a global and 2 for a local. A memory record adds kindMemory.
	kindMemory = 3

	branchForm = `"KIND NAME OFFSET KIND NAME OFFSET MISPREDICTS COUNT" with hexadecimal offsets`
	sampleForm = `"KIND NAME OFFSET COUNT" with a hexadecimal offset`
	memoryForm = `"KIND NAME OFFSET KIND NAME OFFSET COUNT" with kinds from 3 to 5`
)

// Is reports whether text starts like an .fdata file.
func Is(text string) bool {
	line := fields{rest: recording.FirstLine(text)}
	first := line.next()
	return first == "boltedcollection" || first == "no_lbr" ||
		len(first) == 1 && first[0] >= '0' && first[0] <= '5' && line.next() != "" && line.next() != ""
}

// Read parses an .fdata file, or several that were joined.
func Read(text string) (recording.Recording, error) {
	var functions recording.Functions
	var samples, branches bool
	for line := range recording.Lines(text) {
		f := fields{rest: line.Text}
		peek := f
		switch peek.next() {
		case "boltedcollection":
			continue
		case "no_lbr":
			samples = true
			if branches {
				return recording.Recording{}, line.Expected("more branches; give samples as a file of their own")
			}
			continue
		}
		from := f.location()
		form := branchForm
		switch {
		case from.kind >= kindMemory:
			form = memoryForm
			data, count := f.location(), f.number(10, 64)
			f.failed = f.failed || data.kind < kindMemory
			addAccess(&functions, from, data, count)
		case samples:
			form = sampleForm
			count := f.number(10, 64)
			if from.isSymbol() {
				functions.Record(from.name, profile.Record{Kind: profile.Sample, From: vaddr.Offset(from.offset), Count: count})
			}
		default:
			to, _, count := f.location(), f.number(10, 64), f.number(10, 64)
			f.failed = f.failed || to.kind >= kindMemory
			addBranch(&functions, from, to, count)
			branches = true
		}
		if f.failed || f.next() != "" {
			return recording.Recording{}, line.Expected(form)
		}
	}
	return recording.Recording{Functions: functions.List(samples)}, nil
}

func addBranch(functions *recording.Functions, from, to location, count uint64) {
	record := profile.Record{Kind: profile.Branch, From: vaddr.Offset(from.offset), To: vaddr.Offset(to.offset), Count: count}
	switch {
	case !to.isSymbol():
		record.Target, record.To = profile.Unknown, 0
	case !from.isSymbol() || to.name != from.name:
		record.Target = to.name
	}
	if from.isSymbol() {
		functions.Record(from.name, record)
	}
	if to.isSymbol() && to.offset == 0 && record.Target != "" {
		functions.Enter(to.name, count)
	}
}

func addAccess(functions *recording.Functions, at, data location, count uint64) {
	if !at.isSymbol() || !data.isSymbol() || count == 0 {
		return
	}
	f, symbol := functions.Named(at.name), profile.ParseName(data.name)
	f.Accesses = append(f.Accesses, profile.Access{
		Offset: vaddr.Offset(at.offset), Symbol: symbol.Name, SymbolRank: max(symbol.Rank, symbol.FileRank),
		SymbolOffset: uint32(data.offset), Count: count,
	})
}

type location struct {
	kind   uint64
	name   string
	offset uint64
}

// isSymbol reports whether the location is in one of the binary's symbols. BOLT also names PLT stubs, which have none.
func (l location) isSymbol() bool {
	return l.kind%kindMemory != 0 && !strings.HasSuffix(l.name, "@PLT")
}

// fields splits a line at blanks that have no backslash before them.
type fields struct {
	rest   string
	failed bool
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func (f *fields) next() string {
	for f.rest != "" && isBlank(f.rest[0]) {
		f.rest = f.rest[1:]
	}
	field, rest, _ := strings.Cut(f.rest, " ")
	if strings.IndexByte(field, '\\') < 0 && strings.IndexByte(field, '\t') < 0 {
		f.rest = rest
		return field
	}
	var unescaped []byte
	for ; f.rest != "" && !isBlank(f.rest[0]); f.rest = f.rest[1:] {
		if f.rest[0] == '\\' && len(f.rest) > 1 {
			f.rest = f.rest[1:]
		}
		unescaped = append(unescaped, f.rest[0])
	}
	return string(unescaped)
}

func (f *fields) number(base, bits int) uint64 {
	value, err := strconv.ParseUint(f.next(), base, bits)
	f.failed = f.failed || err != nil
	return value
}

func (f *fields) location() location {
	l := location{f.number(10, 8), f.next(), f.number(16, 64)}
	f.failed = f.failed || l.kind >= 2*kindMemory || l.isSymbol() && l.offset>>32 != 0
	return l
}
