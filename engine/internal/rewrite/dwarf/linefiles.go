package dwarf

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/wire"
)

// fileTable is the files in the header of a line table, and those that inlined copies add.
type fileTable struct {
	encoding
	// folder is where the unit was compiled.
	folder string
	// files are indexed by number. Before DWARF 5 the first is not used.
	files []sourceFile

	header []byte
	// format declares a file's fields. The number of files is header[countAt:filesAt], and they end at filesEnd.
	format                                     []spec
	headerLengthAt, countAt, filesAt, filesEnd int

	// numbers finds a file by its full path, and imported by its place in another table.
	numbers  map[string]uint32
	imported map[*sourceFile]uint32
	// added is the new files, and names the strings that they point to.
	added table
	names *table
}

// sourceFile has a name that is absolute, or relative to its table's folder.
type sourceFile struct {
	name string
	md5  []byte
}

// The fields of a directory or a file.
const (
	fieldPath = 1 + iota
	fieldDirectory
	fieldTime
	fieldSize
	fieldMD5
)

// readFiles reads the header at the start of a unit's line table. readLineHeader has accepted it.
func readFiles(header []byte, m *member) (*fileTable, error) {
	r := wire.Reader{Data: header}
	t := &fileTable{header: header, folder: m.text(m.root.find(atCompDir))}
	if t.offsetSize = 4; r.Fixed(4) == dwarf64Mark {
		t.offsetSize = 8
		r.Fixed(8)
	}
	if t.version = int(r.Fixed(2)); t.version == 5 {
		r.Bytes(2)
	}
	t.headerLengthAt = r.Pos
	if r.Bytes(uint64(t.offsetSize) + 4); t.version >= 4 {
		r.Byte()
	}
	r.Bytes(uint64(r.Byte()) - 1)

	var folders []string
	if t.version < 5 {
		folders, t.files = []string{""}, []sourceFile{{}}
	}
	err := t.readList(&r, []spec{t.spec(fieldPath, formString)}, func(d *entry) { folders = append(folders, m.text(d.find(fieldPath))) })
	if err != nil {
		return nil, err
	}
	if t.version == 5 && len(folders) > 0 {
		t.folder, folders[0] = cmp.Or(folders[0], t.folder), ""
	}
	oldFormat := []spec{t.spec(fieldPath, formString), t.spec(fieldDirectory, formUdata), t.spec(fieldTime, formUdata), t.spec(fieldSize, formUdata)}
	return t, t.readList(&r, oldFormat, func(d *entry) {
		file := sourceFile{name: m.text(d.find(fieldPath))}
		if folder := d.number(fieldDirectory); folder < uint64(len(folders)) {
			file.name = joinPath(folders[folder], file.name)
		}
		if sum := d.find(fieldMD5); sum != nil && sum.form == formData16 {
			file.md5 = sum.raw
		}
		t.files = append(t.files, file)
	})
}

// readList reads the directories or the files. Before DWARF 5 their format is fixed, and a zero ends them.
func (t *fileTable) readList(r *wire.Reader, oldFormat []spec, each func(*entry)) error {
	count := len(r.Data)
	t.format, t.countAt = oldFormat, r.Pos
	if t.version == 5 {
		t.format = nil
		for range r.Byte() {
			t.format = append(t.format, t.spec(uint16(r.ULEB()), uint16(r.ULEB())))
		}
		t.countAt = r.Pos
		count = r.Count(1)
	}
	t.filesAt = r.Pos
	var d entry
	for ; count > 0 && r.More() && (t.version == 5 || r.Data[r.Pos] != 0); count-- {
		if err := d.read(r, r.Pos, &abbrev{specs: t.format}, t.encoding); err != nil {
			return err
		}
		each(&d)
	}
	if t.filesEnd = r.Pos; t.version < 5 {
		r.Byte()
	}
	for _, s := range t.format {
		if s.form == formIndirect || s.name == fieldPath && !slices.Contains([]uint16{formString, formLineStrp, formStrp}, s.form) {
			return fmt.Errorf("names of files in the form %#x", s.form)
		}
	}
	return readError(r)
}

// joinPath keeps "..", which may follow a symbolic link.
func joinPath(folder, name string) string {
	if folder == "" || path.IsAbs(name) {
		return name
	}
	return folder + "/" + name
}

// first returns the lowest number of a file that all readers accept.
func (t *fileTable) first() uint32 { return uint32(min(1, max(len(t.files)-1, 0))) }

func (t *fileTable) nameForm() uint16 {
	for _, s := range t.format {
		if s.name == fieldPath {
			return s.form
		}
	}
	return 0
}

// number returns this table's number for a file of another, which may be nil. It adds the file if need be.
func (t *fileTable) number(other *fileTable, number uint64) (_ uint32, ok bool) {
	if other == nil || number >= uint64(len(other.files)) || other.files[number].name == "" {
		return t.first(), false
	}
	if t.numbers == nil {
		t.numbers, t.imported = map[string]uint32{}, map[*sourceFile]uint32{}
		for i, file := range t.files {
			t.numbers[path.Clean(joinPath(t.folder, file.name))] = uint32(i)
		}
	}
	if known, ok := t.imported[&other.files[number]]; ok {
		return known, true
	}
	file := other.files[number]
	if other.folder != t.folder {
		file.name = joinPath(other.folder, file.name)
		// Reproducible builds make both folders relative to the top of the tree.
		if !path.IsAbs(file.name) {
			relative, _ := filepath.Rel(t.folder, file.name)
			file.name = cmp.Or(relative, file.name)
		}
	}
	full := path.Clean(joinPath(t.folder, file.name))
	if _, ok := t.numbers[full]; !ok {
		t.numbers[full] = uint32(len(t.files))
		t.add(file)
	}
	t.imported[&other.files[number]] = t.numbers[full]
	return t.numbers[full], true
}

// add appends a file in directory 0.
func (t *fileTable) add(file sourceFile) {
	t.files = append(t.files, file)
	for _, s := range t.format {
		var text string
		if s.name == fieldPath {
			text = file.name
		}
		switch {
		case s.form == formString:
			t.added.data = append(append(t.added.data, text...), 0)
		case s.form == t.nameForm():
			t.added.appendField(fromBase, t.offsetSize, uint64(len(t.names.data)), &t.names.base)
			t.names.data = append(append(t.names.data, text...), 0)
		case s.form == formData16:
			var sum [16]byte
			copy(sum[:], file.md5)
			t.added.data = append(t.added.data, sum[:]...)
		default:
			t.added.data = append(t.added.data, make([]byte, max(int(s.width), s.lengthSize(), 1))...)
		}
	}
}

// writeHeader writes the header with the added files.
func (t *fileTable) writeHeader(to *table) {
	to.data = slices.Clone(t.header[:t.countAt])
	if t.version == 5 {
		to.data = wire.AppendULEB(to.data, uint64(len(t.files)))
	}
	to.data = append(to.data, t.header[t.filesAt:t.filesEnd]...)
	to.appendTable(&t.added)
	to.data = append(to.data, t.header[t.filesEnd:]...)
	wire.PutFixed(to.data[t.headerLengthAt:][:t.offsetSize], uint64(len(to.data)-t.headerLengthAt-t.offsetSize))
}
