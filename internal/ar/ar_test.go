package ar

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func FuzzMembers(f *testing.F) {
	header := func(name, size string) string { return fmt.Sprintf("%-48s%-10s`\n", name, size) }
	f.Add("!<arch>\n" + header("//", "7") + "a.dwo/\n\n" + header("/0", "2") + "hi")
	f.Fuzz(func(t *testing.T, archive string) {
		total := 0
		for _, member := range Members(strings.NewReader(archive)) {
			content, _ := io.ReadAll(member)
			total += len(content)
		}
		if total > len(archive) {
			t.Errorf("%d bytes came out of %d", total, len(archive))
		}
	})
}
