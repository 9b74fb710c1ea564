package main

import (
	"fmt"
	"log"
	"math"
	"strings"

	"github.com/postlink/postlink/internal/bench"
)

// table is a Markdown table; the first row is its header.
type table [][]string

func (t *table) add(cells ...string) { *t = append(*t, cells) }

// print writes a paragraph that gives the method, and the table under it.
func (t table) print(method string) {
	fmt.Printf("\n%s\n\n", method)
	for i, row := range t {
		fmt.Printf("| %s |%s\n", strings.Join(row, " | "), strings.Repeat(" |", len(t[0])-len(row)))
		if i == 0 {
			fmt.Printf("|%s\n", strings.Repeat(" --- |", len(row)))
		}
	}
}

// fill adds a row for each subject. A failure shows in its row and in the exit
// status, and the other subjects go on.
func (s *suite) fill(t *table, cells func(b *subject) ([]string, error)) {
	for _, b := range s.subjects {
		row, err := cells(b)
		if err != nil {
			s.fail(t, b, err)
			continue
		}
		t.add(append([]string{b.name}, row...)...)
	}
}

func (s *suite) fail(t *table, b *subject, err error) {
	log.Printf("%s: %v", b.name, err)
	s.failures++
	t.add(b.name, "**failed**")
}

// verdict is the cell for a check. A failed one counts toward the exit status.
func (s *suite) verdict(ok bool) string {
	if ok {
		return "yes"
	}
	s.failures++
	return "**no**"
}

// figure writes an estimate to three significant digits, with its interval if it has one.
func figure(e bench.Estimate) string {
	digits := min(max(2-int(math.Floor(math.Log10(e.Value))), 0), 3)
	if e.Low == e.High {
		return fmt.Sprintf("%.*f", digits, e.Value)
	}
	return fmt.Sprintf("%.*f [%.*f, %.*f]", digits, e.Value, digits, e.Low, digits, e.High)
}

// intervalOf says what the interval of a median of n samples is.
func intervalOf(n int) string {
	if n < bench.MinSamples {
		return "range"
	}
	return "95% interval"
}
