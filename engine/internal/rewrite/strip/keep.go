package strip

import "github.com/postlink/postlink/engine/internal/elffile"

// ToKeep returns what is worth storing of a link, so that it can be trained and optimized in place of
// the stripped file that was made from it. The result is the parts of a file.
func ToKeep(link *elffile.File, stripped []byte) [][]byte {
	// This is nil if the section headers were stripped too.
	shipped, _ := elffile.Parse(stripped)
	// Debug information is most of a link's size, and only needed if the output is to have it.
	kept := File(link, Options{Debug: shipped == nil || shipped.Section(".debug_info") == nil})
	if shipped != nil {
		// A recording of the stripped program names it by its build ID.
		id, _ := shipped.BuildID()
		copy(kept.BuildID, id.Desc)
	}
	return kept.Parts
}
