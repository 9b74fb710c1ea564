package recording

import (
	"fmt"
	"iter"
	"strings"
)

// Line is a line of a text file, without the blanks at its end.
type Line struct {
	Number int
	Text   string
}

// Lines yields the lines that are neither blank nor "#" comments.
func Lines(text string) iter.Seq[Line] {
	return func(yield func(Line) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			line = strings.TrimRight(line, " \t\r\n")
			if content := strings.TrimLeft(line, " \t"); content != "" && content[0] != '#' && !yield(Line{number, line}) {
				return
			}
		}
	}
}

// FirstLine is the first line that Lines yields, or "".
func FirstLine(text string) string {
	for line := range Lines(text) {
		return line.Text
	}
	return ""
}

// Expected is the error for a line that does not have the given form.
func (l Line) Expected(form string) error {
	return fmt.Errorf("line %d: expected %s, found %.80q", l.Number, form, l.Text)
}
