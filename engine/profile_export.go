package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/export"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/load"
)

// ProfileFormat is a kind of file that WriteProfile can write.
type ProfileFormat string

// All but FormatPostlink and FormatFdata need the binary among the inputs.
const (
	// FormatPostlink is postlink's own.
	FormatPostlink ProfileFormat = "postlink"
	// FormatLLVM is a sample profile for clang and rustc. The binary must have line tables.
	FormatLLVM ProfileFormat = "llvm"
	// FormatPprof is for Go's compiler and for pprof.
	FormatPprof ProfileFormat = "pprof"
	// FormatSymbolOrder is an order of functions for lld.
	FormatSymbolOrder ProfileFormat = "symbol-order"
	// FormatFdata is BOLT's.
	FormatFdata ProfileFormat = "fdata"
)

// ProfileFormats lists the formats.
func ProfileFormats() []ProfileFormat {
	return []ProfileFormat{FormatPostlink, FormatLLVM, FormatPprof, FormatSymbolOrder, FormatFdata}
}

func (o *ProfileOptions) format() (ProfileFormat, error) {
	format := cmp.Or(o.Format, FormatPostlink)
	if o.Fdata && o.Format == "" {
		format = FormatFdata
	}
	if !slices.Contains(ProfileFormats(), format) {
		return "", fmt.Errorf("%s: there is no format %q; use one of %v", o.Output, format, ProfileFormats())
	}
	return format, nil
}

func (j *operation) encodeProfile(format ProfileFormat, inputs *load.Inputs, functions []profile.Function) ([]byte, error) {
	switch {
	case format == FormatPostlink:
		return profile.Encode(functions), nil
	case format == FormatFdata:
		return inputs.Fdata(functions)
	case inputs.Program() == nil:
		return nil, fmt.Errorf("the format %s needs the binary that the profile is for; name it too", format)
	}
	matched, err := inputs.MatchForExport(functions)
	if err != nil {
		return nil, err
	}
	if err := j.Stage("export"); err != nil {
		return nil, err
	}
	counted := &export.Counted{Job: j.Job, Program: inputs.Program(), Moves: inputs.Moves(), Result: matched}
	switch format {
	case FormatLLVM:
		return counted.LLVM()
	case FormatPprof:
		return counted.Pprof()
	}
	return counted.SymbolOrder()
}
