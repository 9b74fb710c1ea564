package llvmsample

import (
	"strconv"
	"strings"

	"github.com/postlink/postlink/engine/internal/profile/formats/recording"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// IsText reports whether text starts like a sample profile.
func IsText(text string) bool {
	_, _, _, ok := parseHeader(recording.FirstLine(text))
	return ok
}

// ReadText parses the text form.
func ReadText(text string) (recording.Recording, error) {
	var b builder
	var names []string
	// scopes[n] takes the lines that are indented by n+1 spaces.
	var scopes []scope
	for line := range recording.Lines(text) {
		body := strings.TrimLeft(line.Text, " ")
		depth := len(line.Text) - len(body)
		switch {
		case depth == 0:
			name, total, head, ok := parseHeader(body)
			if !ok {
				return recording.Recording{}, line.Expected(`"NAME:TOTAL:HEAD", or a line indented with spaces`)
			}
			names = append(names, name)
			scopes = append(scopes[:0], b.top(name, total, head))
		case depth > len(scopes):
			return recording.Recording{}, line.Expected("one space of indent for each level of inlining")
		case body[0] == '!':
			b.probes = b.probes || strings.HasPrefix(body, "!CFGChecksum:")
		default:
			var ok bool
			if scopes, ok = parseBody(body, scopes[:depth], &names); !ok {
				return recording.Recording{}, line.Expected(`"LINE[.DISCRIMINATOR]: COUNT [CALLEE:COUNT]..." or "LINE: INLINEE:TOTAL"`)
			}
		}
	}
	return b.recording(nametable.OfStrings(names)), nil
}

// cutCount splits "NAME:COUNT" at its last colon.
func cutCount(text string) (name string, count uint64, ok bool) {
	colon := strings.LastIndexByte(text, ':')
	if colon <= 0 {
		return "", 0, false
	}
	count, err := strconv.ParseUint(text[colon+1:], 10, 64)
	return text[:colon], count, err == nil
}

func parseHeader(line string) (name string, total, head uint64, ok bool) {
	if name, head, ok = cutCount(line); !ok {
		return "", 0, 0, false
	}
	name, total, ok = cutCount(name)
	if strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]") {
		callers := strings.Split(name[1:len(name)-1], " @ ")
		name = callers[len(callers)-1]
	}
	return name, total, head, ok && name != "" && name[0] != '\t'
}

// parseBody reads a line of the last of scopes, and returns the scopes that are open after it.
func parseBody(body string, scopes []scope, names *[]string) (open []scope, ok bool) {
	place, rest, _ := strings.Cut(body, ":")
	lineText, discriminatorText, dotted := strings.Cut(place, ".")
	line, err := strconv.ParseUint(lineText, 10, 32)
	var discriminator uint64
	if dotted && err == nil {
		discriminator, err = strconv.ParseUint(discriminatorText, 10, 32)
	}
	fields := strings.Fields(rest)
	if err != nil || len(fields) == 0 {
		return nil, false
	}
	current := scopes[len(scopes)-1]
	if fields[0] == "vtables" {
		return scopes, true
	}
	count, err := strconv.ParseUint(fields[0], 10, 64)
	if err != nil {
		callee, _, ok := cutCount(strings.TrimSpace(rest))
		*names = append(*names, callee)
		return append(scopes, current.inlined(uint32(line), callee)), ok
	}
	current.line(uint32(line), uint32(discriminator), count)
	// A demangled callee may hold spaces: it ends at the first field that ends in a count.
	start := 1
	for end := 1; end < len(fields); end++ {
		if _, _, ok := cutCount(fields[end]); ok {
			callee, calls, _ := cutCount(strings.Join(fields[start:end+1], " "))
			current.call(callee, calls)
			*names, start = append(*names, callee), end+1
		}
	}
	return scopes, start == len(fields)
}
