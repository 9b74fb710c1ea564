// Package gotables tells Go's runtime about moved code.
//
// The runtime looks up every return address in its own tables, to scan and grow stacks, and crashes on one that
// it does not know. A module describes one range of code, and data lies between the old code and the new. But the runtime keeps
// a list of modules, for plugins, so the new code gets a module of its own:
//
//	firstmoduledata --next--> new moduledata <-- lastmoduledatap
//	  old ftab, findfunctab     new ftab, findfunctab
//
// All else lies in one .gopclntab, where tools that read the file find it too (table.go). Package golang reads the old tables.
package gotables

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/link"
)

// Reservation is the room for a module, before the code has addresses. It is nil if no Go code moves.
type Reservation struct {
	program *golang.Program
	index   *index.Index
	layout  *elfwrite.Layout
	// section holds the moduledata.
	section *elfwrite.Section
	// funcs are in the order of their new entries.
	funcs []movedFunc
	// movesTable says that the old .gopclntab leaves the file. Otherwise the first module goes on using it.
	movesTable bool
}

// Module is a Reservation whose inline marks have addresses. It too may be nil.
type Module struct {
	reserved *Reservation
	// first and second are the output's modules, once Write has run.
	first, second golang.ModuleData
}

// Group returns text with its Go fragments at the end of the hot code and the start of the cold, where they
// form one range. The runtime takes everything between a module's minpc and maxpc for Go code.
func Group(p *golang.Program, x *index.Index, text asm.Text) asm.Text {
	if p == nil {
		return text
	}
	rank := func(f *asm.Fragment) index.Flags { return x.Funcs[f.Code.Func].Flags & index.HasPCTables }
	return asm.Text{
		Hot:  slices.SortedStableFunc(slices.Values(text.Hot), func(a, b *asm.Fragment) int { return cmp.Compare(rank(a), rank(b)) }),
		Cold: slices.SortedStableFunc(slices.Values(text.Cold), func(a, b *asm.Fragment) int { return cmp.Compare(rank(b), rank(a)) }),
	}
}

// Reserve makes room for a moduledata. That gets a writable segment, since a plugin links itself to the last module.
func Reserve(p *golang.Program, x *index.Index, layout *elfwrite.Layout, hot []*asm.Fragment) *Reservation {
	if p == nil {
		return nil
	}
	r := &Reservation{program: p, index: x, layout: layout}
	for _, f := range hot {
		if x.Funcs[f.Code.Func].Has(index.HasPCTables) && f.IsEntry() {
			// A function has HasPCTables only if both of these succeed.
			function, _ := p.FuncAt(x.Funcs[f.Code.Func].Addr)
			tree, _ := p.InlineTree(function)
			r.funcs = append(r.funcs, movedFunc{Func: function, tree: tree, quantum: p.Quantum})
		}
	}
	if len(r.funcs) == 0 {
		return nil
	}
	layout.Overlook(vaddr.Sized(p.ModuleAddr, p.ModuleSize()))
	_, table := p.Table()
	r.movesTable = table != nil && layout.MayVacate(table)
	layout.StartSegment(elf.PF_R | elf.PF_W)
	r.section = layout.Reserve(".go.module.postlink", elf.SHT_PROGBITS, 8, p.ModuleSize())
	return r
}

// Inset calls place to put the new code where the old .gopclntab was, and reports whether it can lie there.
func (r *Reservation) Inset(place func()) bool {
	if !r.MovesTable() {
		return false
	}
	_, table := r.program.Table()
	return r.layout.Inset(table, place)
}

// Lead returns the padding in front of the new code. pprof's source view disassembles from 500 bytes
// before a sample, and gives up on the whole file if that is outside the sample's mapping (splitIntoRanges).
func (r *Reservation) Lead() uint32 {
	if r == nil {
		return 0
	}
	return 512
}

// MovesTable reports whether the old .gopclntab leaves a hole in the file.
func (r *Reservation) MovesTable() bool { return r != nil && r.movesTable }

// Growth estimates how much larger than that hole the new tables are. They are seldom larger still, which costs padding.
func (r *Reservation) Growth(text asm.Text) (size uint64) {
	if !r.MovesTable() {
		return 0
	}
	const perFragment, perMarks, perInlinedCall = 128, 96, 32
	for _, f := range slices.Concat(text.Hot, text.Cold) {
		size += perFragment + uint64(f.Size())*2/3
	}
	for i := range r.funcs {
		if calls := uint64(len(r.funcs[i].tree)); calls > 0 {
			size += perMarks + perInlinedCall*calls
		}
	}
	return size
}

// PlaceMarks adds the inline marks to the layout. They belong between the hot code and the cold, inside the module's range.
func (r *Reservation) PlaceMarks() *Module {
	if r == nil {
		return nil
	}
	start, size := r.layout.Next(r.program.Quantum), uint32(0)
	for i := range r.funcs {
		r.funcs[i].marks = vaddr.Add(start, size)
		size += r.funcs[i].marksSize()
	}
	r.layout.Add(".text.postlink.marks", r.program.Quantum, bytes.Repeat([]byte{r.index.Arch.TrapByte}, int(size)))
	return &Module{reserved: r}
}

// Write adds the tables to the last segment, and makes the types' methods follow their code.
func (m *Module) Write(image *elfwrite.Image, code *link.Layout, moves *addrmap.Map, workers parallel.Workers) error {
	if m == nil {
		return nil
	}
	r := m.reserved
	byEntry := make(map[vaddr.In]*movedFunc, len(r.funcs))
	for i := range r.funcs {
		byEntry[r.funcs[i].Code.Start] = &r.funcs[i]
	}
	for i := range moves.Fragments {
		if f := byEntry[moves.Fragments[i].Function]; f != nil {
			f.fragments = append(f.fragments, &moves.Fragments[i])
		}
	}
	translators := slices.Repeat([]translator{{base: r.index.File.Base, oldPCTab: r.program.PCTab, instrumented: moves.Instrumented}}, workers.Count())
	err := workers.Try(len(r.funcs), func(worker, i int) error { return translators[worker].translate(&r.funcs[i]) })
	if err == nil {
		r.redirectMethods(image, code)
		err = m.addTables(image)
	}
	return cannotRewrite(err)
}

// addTables adds the tables to the image, and works out both modules. The second has only what looking up an address needs.
func (m *Module) addTables(image *elfwrite.Image) error {
	r := m.reserved
	data, section := r.program.Table()
	if data == nil {
		return errors.New("they are not in the linker's order")
	}
	old, base := &r.program.Module, r.index.File.Base
	// The table keeps the old one's alignment, and its contents theirs.
	align := uint32(min(old.PCHeader&-old.PCHeader, spliceAlign))
	addr := vaddr.Virtual(base, image.Next(align))
	t := r.collect().merge(old, data, addr, r.movesTable)
	moved := *old
	for _, field := range []*uint64{
		&moved.PCHeader, &moved.FuncNameTab.Addr, &moved.CUTab.Addr, &moved.FileTab.Addr, &moved.PCTab.Addr, &moved.PCLnTable.Addr, &moved.FTab.Addr,
		&moved.FindFuncTab, &moved.GoFunc,
	} {
		if offset := *field - old.PCHeader; offset < uint64(len(data)) {
			*field = addr + t.follow(offset)
		}
	}
	if moved.GoFunc != old.GoFunc {
		moved.EPCLnTab = addr + uint64(len(t.data))
	}
	slice := func(addr, length uint64) golang.Slice { return golang.Slice{Addr: addr, Len: length, Cap: length} }
	// The runtime finds a record's module by these bounds (runtime._func.funcInfo), so the new records must lie outside them.
	moved.PCLnTable = slice(moved.PCLnTable.Addr, old.PCLnTable.Len+t.ftabGrowth)
	if m.first = *old; r.movesTable {
		m.first, image.Move(section, align, t.data).Follow = moved, t.follow
	} else {
		if stale := r.index.File.Section(golang.TableSection); stale != nil {
			image.Of(stale).Name += ".orig"
		}
		image.Add(golang.TableSection, align, t.data)
	}

	// Offsets still count from the first module's text and gofunc, so that records can share its stack maps.
	first, ftab := &m.first, flat.Bytes(t.ftab)
	lookup := image.Add(".gopclntab.postlink", 4, slices.Concat(ftab, flat.Bytes(newFindFuncTab(t.ftab)))).Addr
	m.second = golang.ModuleData{
		PCHeader: first.PCHeader, FuncNameTab: first.FuncNameTab, CUTab: first.CUTab, FileTab: first.FileTab, Text: first.Text, GoFunc: first.GoFunc,
		PCTab: slice(moved.PCTab.Addr, t.pctabSize), PCLnTable: slice(moved.PCLnTable.Addr, t.pclntableSize),
		FTab: slice(lookup, uint64(len(t.ftab))), FindFuncTab: lookup + uint64(len(ftab)),
		MinPC: old.Text + uint64(t.ftab[0].EntryOff), MaxPC: old.Text + uint64(t.ftab[len(t.ftab)-1].EntryOff), Bad: 1,
	}
	return nil
}

// redirectMethods updates the types' method tables, which give code as 32-bit offsets from the first module's text.
func (r *Reservation) redirectMethods(image *elfwrite.Image, code *link.Layout) {
	for site, old := range r.program.MethodOffsets() {
		if now := code.Pointer(old); now != vaddr.Unmoved(old) {
			types := r.index.File.SectionAt(site)
			binary.LittleEndian.PutUint32(image.Edit(types)[site-types.Start():], vaddr.Distance(vaddr.Unmoved(r.program.Text), now))
		}
	}
}

// Link follows Write. It stores both modules, and puts the second after the first in the runtime's list.
func (m *Module) Link(image *elfwrite.Image) error {
	if m == nil {
		return nil
	}
	r, p := m.reserved, m.reserved.program
	// A plugin links itself after the module that this points to. If that were still the first, ours would drop out of the list.
	last, ok := p.Symbol(golang.LastModuleSymbol)
	if !ok {
		return cannotRewrite(fmt.Errorf("%s is not among its symbols; optimize first and strip afterwards", golang.LastModuleSymbol))
	}
	m.first.Next = r.section.Addr
	old, first, second := p.EncodeModule(p.Module), p.EncodeModule(m.first), p.EncodeModule(m.second)
	r.section.Parts = [][]byte{second}
	pointers := []elfwrite.Pointer{{Place: vaddr.Unmoved(last), Target: r.section.Start()}}
	add := func(module vaddr.Out, data []byte, offset uint32) {
		target, _ := r.index.File.Base.Out(binary.LittleEndian.Uint64(data[offset:]))
		pointers = append(pointers, elfwrite.Pointer{Place: vaddr.Add(module, offset), Target: target})
	}
	shared := []string{"pcHeader", "funcnametab", "cutab", "filetab", "pctab", "pclntable", "ftab", "findfunctab", "minpc", "maxpc", "text", "gofunc"}
	if m.first.EPCLnTab != p.Module.EPCLnTab {
		add(vaddr.Unmoved(p.ModuleAddr), first, p.ModuleOffset("epclntab"))
	}
	for _, field := range append(shared, "next") {
		if at := p.ModuleOffset(field); !bytes.Equal(old[at:][:8], first[at:][:8]) {
			add(vaddr.Unmoved(p.ModuleAddr), first, at)
		}
	}
	for _, field := range shared {
		add(r.section.Start(), second, p.ModuleOffset(field))
	}
	// Of the lengths and capacities, only those of pclntable change.
	home, sizes := r.index.File.SectionAt(p.ModuleAddr), p.ModuleOffset("pclntable")+8
	copy(image.Edit(home)[vaddr.Add(p.ModuleAddr, sizes)-home.Start():], first[sizes:][:16])
	return cannotRewrite(image.SetPointers(pointers))
}

func cannotRewrite(cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("has Go runtime tables that can't be rewritten (%w)", cause)
}
