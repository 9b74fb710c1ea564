package verify

import (
	"bytes"
	"debug/elf"
	"errors"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

const goTableName = ".gopclntab"

// These are the positions in runtime.pcHeader, in words, of the count of functions and of the five offsets of its tables.
const goHeaderCount, goHeaderOffsets, goHeaderWords = 1, 4, 9

// replacedGoTable returns the input's .gopclntab if that has left the file, and otherwise nil.
func (c *checker) replacedGoTable() *elffile.Section {
	if s := c.in.Section(goTableName); slices.Contains(c.replaced, s) {
		return s
	}
	return nil
}

// checkFirstGoModule shows that the first module, at addr, finds in a new .gopclntab all that it found in the old. It returns the module's new words.
func (c *checker) checkFirstGoModule(addr vaddr.In) ([]uint64, error) {
	old, gone, table := &c.golang.old, c.replacedGoTable(), c.out.Section(goTableName)
	if !slices.Contains(c.added, table) || table.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) || len(table.Data) < 8*goHeaderWords {
		return nil, errors.New("tools would not find the new Go code in .gopclntab")
	}
	// The runtime reads it only through offsets that the checks follow.
	c.explainSection(table)
	now := goModule[vaddr.Out]{c.out, slices.Clone(old.words), old.goLayout}
	if gone == nil {
		return now.words, nil
	}
	place := func(at int) vaddr.Out { return vaddr.Unmoved(vaddr.Add(addr, uint32(8*at))) }
	records := old.words[goPCLnTable] + old.words[goPCLnTable+1]
	var shift uint64
	for at, value := range old.words {
		isEnd := at == old.goFunc+1 && old.words[old.goFunc]-gone.Addr < gone.Size
		if value-gone.Addr >= gone.Size && !isEnd || !isEnd && at != old.goFunc && at != goFindFuncTab && at != goPCHeader && (at > goFTab || at%3 != 1) {
			continue
		}
		now.words[at], _ = c.out.word(c.out.virtual(place(at)), 8)
		if err := c.checkNewPointer(place(at), now.words[at]); err != nil {
			return nil, err
		}
		c.golang.repointed = append(c.golang.repointed, c.out.virtual(place(at)))
		// What follows the records moves as one, and the end must not cut it short.
		if at >= goFindFuncTab && shift == 0 {
			shift = now.words[at] - value
		}
		if now.words[at]-table.Addr > table.Size || (now.words[at]-value)%8 != 0 ||
			at >= goFindFuncTab && (value < records || !isEnd && now.words[at] != value+shift || now.words[at] < value+shift) {
			return nil, c.faultOut(place(at), "does not lead into the new .gopclntab as it led into the old")
		}
	}
	for _, at := range []int{goPCLnTable + 1, goPCLnTable + 2} {
		now.words[at], _ = c.out.word(c.out.virtual(place(at)), 8)
		c.excused.add(inInput(place(at)), 8)
	}
	rest := c.in.At(c.in.Address(records))
	// The runtime takes any record within the module's pclntable for the module's own, so that must end with the old ones.
	tables, size := newGoTables(now), now.words[goPCLnTable+1]
	if now.words[goPCHeader] != table.Addr || !c.holdsOldGoTables(tables) || now.words[goPCLnTable+2] != size ||
		size != old.words[goPCLnTable+1]+uint64(tables.ftab[0].funcOff-old.ftab[0].funcOff) ||
		shift != 0 && !bytes.HasPrefix(c.out.At(c.out.Address(records+shift)), rest) {
		return nil, c.fault(addr, "is a Go module whose tables have changed")
	}
	return now.words, nil
}

// holdsOldGoTables reports whether some tables say of the old code what the input's do.
func (c *checker) holdsOldGoTables(now goTables[vaddr.Out]) bool {
	const textStart = 3
	old := &c.golang.old
	before, after := flat.Records[uint64](c.in.At(old.address(goPCHeader))), flat.Records[uint64](c.out.At(now.address(goPCHeader)))
	if len(before) < goHeaderWords || len(after) < goHeaderWords || before[0] != after[0] || !slices.Equal(before[2:textStart+1], after[2:textStart+1]) {
		return false
	}
	// The length of cutab may count bytes, so each table is taken to end where the next starts.
	for _, at := range []int{goFuncNameTab, goCUTab, goFileTab, goPCTab} {
		if size := min(old.words[at+3]-old.words[at], old.words[at+1]*goElementSize(at)); !bytes.HasPrefix(c.out.At(now.address(at)), c.in.bytes(old.address(at), uint32(size))) {
			return false
		}
	}
	last := len(old.ftab) - 1
	if last < 1 || len(now.ftab) <= last || now.ftab[last].entryOff != old.ftab[last].entryOff {
		return false
	}
	growth := now.ftab[0].funcOff - old.ftab[0].funcOff
	for i, e := range old.ftab[:last] {
		if int(e.funcOff) < 8*len(old.ftab) || now.ftab[i] != (goFuncTab{e.entryOff, e.funcOff + growth}) {
			return false
		}
	}
	oldRecords, records, start := old.slice(goPCLnTable, 1), now.slice(goPCLnTable, 1), 8*len(old.ftab)
	return growth%4 == 0 && start <= len(oldRecords) && start+int(growth) <= len(records) && bytes.HasPrefix(records[start+int(growth):], oldRecords[start:])
}

func goElementSize(at int) uint64 {
	if at == goCUTab {
		return 4
	}
	return 1
}

// checkGoFileTable shows that tools which read .gopclntab from its header on learn the same as the runtime, with a record for each fragment.
func (c *checker) checkGoFileTable() error {
	if len(c.golang.functions) == 0 {
		if c.replacedGoTable() != nil {
			return errors.New("the Go runtime's tables have moved for no reason")
		}
		return nil
	}
	section, runtime := c.out.Section(goTableName), &c.golang.now
	header := flat.Records[uint64](section.Data)
	m := goModule[vaddr.Out]{c.out, slices.Clone(runtime.words), runtime.goLayout}
	m.words[goPCHeader] = section.Addr
	for i, at := range []int{goFuncNameTab, goCUTab, goFileTab, goPCTab, goPCLnTable} {
		offset := min(header[goHeaderOffsets+i], section.Size)
		m.words[at], m.words[at+1] = section.Addr+offset, section.Size-offset
	}
	m.words[goFTab], m.words[goFTab+1] = m.words[goPCLnTable], header[goHeaderCount]+1
	tools := newGoTables(m)
	if !c.holdsOldGoTables(tools) || m.words[goPCTab] != runtime.words[goPCTab] || m.words[goPCLnTable] != runtime.words[goPCLnTable] ||
		!slices.EqualFunc(tools.ftab[len(c.golang.old.ftab):], runtime.ftab, func(a, b goFuncTab) bool { return a.entryOff == b.entryOff }) {
		return errors.New("the header of .gopclntab does not lead to the Go runtime's functions")
	}
	for _, e := range runtime.ftab[:len(runtime.ftab)-1] {
		start := vaddr.Add(tools.address(goText), e.entryOff)
		if _, ok := tools.functionStarting(start); !ok {
			return c.faultOut(start, "is listed in .gopclntab with a record that starts elsewhere")
		}
	}
	return c.each(len(c.golang.functions), func(_ *worker, i int) error {
		f := c.golang.functions[i]
		for _, fragment := range f.fragments {
			if !agreeOnGoCode(runtime, &tools, f.newEntry, fragmentRange(fragment)) {
				return c.faultOut(fragment.Start, "has another name or position in .gopclntab than for the Go runtime")
			}
		}
		return nil
	})
}

// agreeOnGoCode reports whether tools find a record that starts with a fragment, and gives it the runtime's frames.
func agreeOnGoCode(runtime, tools *goTables[vaddr.Out], entry vaddr.Out, code vaddr.OutRange) bool {
	whole, _ := runtime.functionStarting(entry)
	part, ok := tools.functionStarting(code.Start)
	if !ok || part.name != whole.name || part.cuOffset != whole.cuOffset || part.startLine != whole.startLine {
		return false
	}
	if code.Start == entry {
		return tools.entryAt(entry).funcOff == runtime.entryAt(entry).funcOff
	}
	want, got := newGoFrames(runtime, &whole, entry), newGoFrames(tools, &part, code.Start)
	for at := code.Start; at < code.End; {
		wanted, size := want.at(at)
		found, foundSize := got.at(at)
		if size == 0 || foundSize == 0 || !slices.Equal(wanted, found) {
			return false
		}
		at = vaddr.Add(at, min(size, foundSize))
	}
	return true
}

// goFrames holds what a symbolizer reads of a record.
type goFrames struct {
	entry                      vaddr.Out
	sizes, files, lines, calls goValueTable[vaddr.Out]
	tree                       [][4]uint32
}

func newGoFrames(t *goTables[vaddr.Out], f *goFunction, entry vaddr.Out) goFrames {
	frames := goFrames{entry: entry, sizes: t.valueTable(f.pcsp, entry), files: t.valueTable(f.pcfile, entry), lines: t.valueTable(f.pcln, entry), calls: t.valueTable(0, entry)}
	if len(f.tables) > goInlTreeIndex && len(f.data) > goInlTree && f.data[goInlTree] != ^uint32(0) {
		frames.calls = t.valueTable(f.tables[goInlTreeIndex], entry)
		frames.tree = flat.Records[[4]uint32](t.file.At(vaddr.Add(t.address(t.goFunc), f.data[goInlTree])))
	}
	return frames
}

// at returns the frame's size and each call's file, line and name, and for how many bytes they hold. That is 0 if a table is cut short.
func (f *goFrames) at(addr vaddr.Out) (values []int32, size uint32) {
	const name, mark, maxValues = 1, 2, 1 << 12
	size = ^uint32(0)
	tables := []goValueTable[vaddr.Out]{f.sizes, f.files, f.lines, f.calls}
	for place := addr; len(values) < maxValues; tables = tables[len(tables)-3:] {
		for _, table := range tables {
			run, ok := table.at(place)
			if values = append(values, run.value); !ok {
				return nil, 0
			} else if place == addr {
				size = min(size, vaddr.Distance(addr, run.end))
			}
		}
		node := &values[len(values)-1]
		if *node < 0 {
			return values, size
		} else if int(*node) >= len(f.tree) {
			break
		}
		place, *node = vaddr.Add(f.entry, f.tree[*node][mark]), int32(f.tree[*node][name])
	}
	return nil, 0
}
