package cli

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// splitPatterns divides a list at the commas that stand outside brackets, such as those of a{1,2}.
func splitPatterns(list string) []string {
	var patterns []string
	depth, start := 0, 0
	for i := 0; i < len(list); i++ {
		switch list[i] {
		case '\\':
			i++
		case '(', '[', '{':
			depth++
		case ')', ']', '}':
			depth--
		case ',':
			if depth == 0 {
				patterns, start = append(patterns, strings.TrimSpace(list[start:i])), i+1
			}
		}
	}
	return append(patterns, strings.TrimSpace(list[start:]))
}

// readPatterns reads one pattern from each line that is neither blank nor a # comment.
func readPatterns(path string) (patterns []string, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data); err != nil || bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("%s: is not text; save it as UTF-8, with one function on each line", path)
	}
	for number, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if _, err := regexp.Compile(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, number+1, err)
		}
		patterns = append(patterns, line)
	}
	return patterns, nil
}
