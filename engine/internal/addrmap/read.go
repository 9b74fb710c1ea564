package addrmap

import "github.com/postlink/postlink/engine/internal/elffile"

// Read returns the map that a rewritten file carries, or nil for a file that postlink did not write.
func Read(file *elffile.File) (*Map, error) {
	section := file.Section(NoteSection)
	if section == nil {
		return nil, nil
	}
	for note := range section.Notes() {
		if note.Owner == NoteOwner && note.Type == NoteType {
			return Decode(note.Desc)
		}
	}
	return Decode(nil)
}
