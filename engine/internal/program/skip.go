package program

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// findSkipped marks each function that has a name, spelled "name" or "name/N", which one of the expressions matches.
func findSkipped(j *job.Job, x *index.Index, expressions []string) ([]bool, error) {
	// A list may have thousands of plain names, which need no search.
	var patterns []string
	plain := map[string]bool{}
	for _, pattern := range expressions {
		plain[pattern] = true
		if regexp.QuoteMeta(pattern) != pattern {
			patterns = append(patterns, pattern)
		}
	}
	either, err := WholeNames(patterns)
	if err != nil {
		return nil, fmt.Errorf("functions to skip: %w", err)
	}
	skipped, matched := make([]bool, len(x.Funcs)), map[string]bool{}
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
				skipped[x.Owner(id)], matched[spelling] = true, true
			}
		}
	}
	if unmatched := slices.DeleteFunc(slices.Clone(expressions), func(pattern string) bool { return fitsAny(pattern, matched) }); len(unmatched) > 0 {
		j.Warn("no function matches %q (%d such of those to skip); patterns must fit a whole name, as nm prints it", unmatched[0], len(unmatched))
	}
	return skipped, nil
}

// WholeNames returns an expression for the names that any of the patterns matches whole, or nil for no patterns.
func WholeNames(patterns []string) (*regexp.Regexp, error) {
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

// fitsAny reports whether a pattern matches the whole of one of the names.
func fitsAny(pattern string, names map[string]bool) bool {
	if names[pattern] {
		return true
	}
	whole, err := WholeNames([]string{pattern})
	for name := range names {
		if err == nil && whole.MatchString(name) {
			return true
		}
	}
	return false
}
