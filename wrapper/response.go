package wrapper

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxResponseDepth = 32
	whitespace       = " \t\n\v\f\r"
)

// expandResponseFiles replaces each @FILE with the words in FILE. As in gcc, an argument that
// names no regular file stays as it is, and nested names are relative to the working folder.
func expandResponseFiles(args []string, depth int) ([]string, error) {
	expanded := make([]string, 0, len(args))
	for _, arg := range args {
		path, ok := responseFile(arg)
		if !ok {
			expanded = append(expanded, arg)
			continue
		}
		if depth == maxResponseDepth {
			return nil, fmt.Errorf("%s: response files nest over %d deep; does it include itself?", path, maxResponseDepth)
		}
		text, err := readText(path)
		if err != nil {
			return nil, err
		}
		words, err := expandResponseFiles(splitWords(text), depth+1)
		if err != nil {
			return nil, err
		}
		expanded = append(expanded, words...)
	}
	return expanded, nil
}

// readText reads a file that may start with a byte order mark. Without one, any bytes stay as they are.
func readText(path string) (string, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return string(text), err
}

func responseFile(arg string) (path string, ok bool) {
	path, ok = strings.CutPrefix(arg, "@")
	return path, ok && isRegularFile(path)
}

func isRegularFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// splitWords follows libiberty's buildargv: quotes group, and a backslash escapes the next byte
// even between single quotes.
func splitWords(text string) []string {
	var (
		words  []string
		word   []byte
		inWord bool
		quote  byte
	)
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && i+1 < len(text):
			i++
			word, inWord = append(word, text[i]), true
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '\'' || c == '"'):
			quote, inWord = c, true
		case quote == 0 && strings.IndexByte(whitespace, c) >= 0:
			if inWord {
				words = append(words, string(word))
			}
			word, inWord = word[:0], false
		default:
			word, inWord = append(word, c), true
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words
}

// joinWords is the inverse of splitWords.
func joinWords(words []string) []byte {
	var text []byte
	for _, word := range words {
		if word == "" {
			text = append(text, `""`...)
		}
		for _, c := range []byte(word) {
			if strings.IndexByte(whitespace+`\'"`, c) >= 0 {
				text = append(text, '\\')
			}
			text = append(text, c)
		}
		text = append(text, '\n')
	}
	return text
}
