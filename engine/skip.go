package engine

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/program/index"
)

// skip freezes the functions of which any name, as "name" or "name/N", matches one of SkipFuncs.
func (j *operation) skip(b *binary) error {
	if len(j.settings.SkipFuncs) == 0 {
		return nil
	}
	// A list may have thousands of plain names, which need no search.
	var patterns []string
	plain := map[string]bool{}
	for _, pattern := range j.settings.SkipFuncs {
		if plain[pattern] = true; regexp.QuoteMeta(pattern) != pattern {
			patterns = append(patterns, pattern)
		}
	}
	either, err := wholeNames(patterns)
	if err != nil {
		return fmt.Errorf("functions to skip: %w", err)
	}
	x, matched := b.Index, map[string]bool{}
	b.Skip = make([]bool, len(x.Funcs))
	for i := range x.Names {
		name := &x.Names[i]
		id := x.StartingAt(name.Addr)
		if id == index.None {
			continue
		}
		spellings := []string{x.Text(name)}
		if name.Rank != 0 {
			spellings = append(spellings, x.SpellName(name))
		}
		for _, spelling := range spellings {
			if plain[spelling] || either != nil && either.MatchString(spelling) {
				b.Skip[x.Owner(id)], matched[spelling] = true, true
			}
		}
	}
	x.Freeze(b.Skip)
	if idle := slices.DeleteFunc(slices.Clone(j.settings.SkipFuncs), func(pattern string) bool { return fitsAny(pattern, matched) }); len(idle) > 0 {
		j.Warn("no function matches %q (%d such of those to skip); patterns must fit a whole name, as nm prints it", idle[0], len(idle))
	}
	return nil
}

// wholeNames returns an expression for the names that any of the patterns matches whole, or nil for no patterns.
func wholeNames(patterns []string) (*regexp.Regexp, error) {
	if len(patterns) == 0 {
		return nil, nil
	}
	for _, pattern := range patterns {
		if _, err := regexp.Compile(pattern); err != nil {
			return nil, err
		}
	}
	return regexp.Compile("^(?:(?:" + strings.Join(patterns, ")|(?:") + "))$")
}

func fitsAny(pattern string, names map[string]bool) bool {
	if names[pattern] {
		return true
	}
	whole, err := wholeNames([]string{pattern})
	for name := range names {
		if err == nil && whole.MatchString(name) {
			return true
		}
	}
	return false
}
