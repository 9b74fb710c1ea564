// Package llvmsample reads LLVM's sample profiles, in their text and extensible binary forms, and writes the latter.
//
// They are made for a compiler, so they count source lines and not addresses, with the lines of
// inlined calls nested inside their callers. This package flattens them into [profile.Line] values,
// and package ingest finds their blocks through the binary's debug information.
package llvmsample

import (
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// scope is a top-level function, or an inlined call within it.
type scope struct {
	function *profile.Function
	context  uint64
}

type builder struct {
	functions recording.Functions
	// probes says that the numbers in place of lines are pseudo-probes, which
	// the binary's line table does not know.
	probes bool
}

func (b *builder) top(name string, total, head uint64) scope {
	b.functions.Enter(name, head)
	b.functions.Record(name, profile.Record{Kind: profile.Heat, Count: total})
	return scope{function: b.functions.Named(name)}
}

func (s scope) inlined(line uint32, callee string) scope {
	return scope{s.function, profile.InlineContext(s.context, line, nametable.GUID(callee))}
}

func (s scope) line(line, discriminator uint32, count uint64) {
	s.function.AddLine(profile.Line{Context: s.context, Line: line, Discriminator: discriminator, Count: count})
}

func (s scope) call(callee string, count uint64) {
	if count > 0 {
		s.function.AddRecord(profile.Record{Kind: profile.Uses, Target: callee, Count: count})
	}
}

func (b *builder) recording(names nametable.Table) recording.Recording {
	functions := b.functions.List(true)
	if b.probes {
		for i := range functions {
			functions[i].Lines = nil
		}
	}
	return recording.Recording{Functions: functions, Names: names}
}
