// Package gotables tells Go's runtime about moved code.
//
// The runtime looks up every return address in its own tables, to scan and grow stacks, and crashes on one that
// it does not know. Those tables can't grow where they are, and must still describe the old code. But the runtime keeps
// a list of modules, for plugins, so the new code gets a module of its own:
//
//	firstmoduledata --next--> new moduledata <-- lastmoduledatap
//	  old ftab, pclntable,      new ftab, pclntable, pctab, findfunctab, inline trees
//	  pctab, findfunctab        the first one's funcnametab, cutab, filetab, stack maps
//
// Package golang reads the old tables.
package gotables

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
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
}

// Module is a Reservation whose inline marks have addresses. It too may be nil.
type Module struct{ reserved *Reservation }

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
			r.funcs = append(r.funcs, movedFunc{Func: function, tree: tree})
		}
	}
	if len(r.funcs) == 0 {
		return nil
	}
	layout.StartSegment(elf.PF_R | elf.PF_W)
	r.section = layout.Reserve(".go.module.postlink", elf.SHT_PROGBITS, 8, p.ModuleSize())
	return r
}

// PlaceMarks adds the inline marks to the layout. They belong between the hot code and the cold, inside the module's range.
func (r *Reservation) PlaceMarks() *Module {
	if r == nil {
		return nil
	}
	start, size := r.layout.Next(1), uint32(0)
	for i := range r.funcs {
		r.funcs[i].marks = vaddr.Add(start, size)
		size += r.funcs[i].marksSize()
	}
	r.layout.Add(".text.postlink.marks", 1, bytes.Repeat([]byte{amd64.TrapByte}, int(size)))
	return &Module{r}
}

// Write adds the tables to the last segment, links the module to the first, and makes the types' methods follow their code.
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
		err = r.linkModule(image, r.addTables(image))
	}
	if err != nil {
		return fmt.Errorf("has Go runtime tables that can't be rewritten (%w)", err)
	}
	return nil
}

// addTables adds the tables to the image, and returns a moduledata with only what looking up an address needs.
func (r *Reservation) addTables(image *elfwrite.Image) golang.ModuleData {
	// Offsets still count from the first module's text and gofunc, so that records can share its stack maps.
	old, text := &r.program.Module, vaddr.Unmoved(r.program.Text)
	base := r.index.File.Base
	start := vaddr.Virtual(base, image.Next(4))
	var (
		trees     []golang.InlinedCall
		pclntable []byte
		pctab     = []byte{0} // offset 0 means no table
		ftab      []golang.FuncTab
		maxPC     vaddr.Out
	)
	for i := range r.funcs {
		f, funcOff := &r.funcs[i], uint32(len(pclntable))
		list := func(code vaddr.Out, size uint32) {
			ftab = append(ftab, golang.FuncTab{EntryOff: vaddr.Distance(text, code), FuncOff: funcOff})
			maxPC = max(maxPC, vaddr.Add(code, size))
		}
		for _, fragment := range f.fragments {
			list(fragment.Start, fragment.Size+1) // see index.NeedsByteAfter
		}
		if len(f.tree) > 0 {
			list(f.marks, f.marksSize())
		}
		pclntable = f.appendRecord(pclntable, text, uint32(len(pctab)), uint32(start-old.GoFunc)+uint32(len(flat.Bytes(trees))))
		pctab, trees = append(pctab, f.pctab...), f.appendTree(trees)
	}
	slices.SortFunc(ftab, golang.ByEntry)
	ftab = append(ftab, golang.FuncTab{EntryOff: vaddr.Distance(text, maxPC)})

	// The inline trees come first, at start.
	data := slices.Clone(flat.Bytes(trees))
	add := func(table []byte, length int) golang.Slice {
		addr := start + uint64(len(data))
		data = append(data, table...)
		return golang.Slice{Addr: addr, Len: uint64(length), Cap: uint64(length)}
	}
	now := golang.ModuleData{
		PCHeader: old.PCHeader, FuncNameTab: old.FuncNameTab, CUTab: old.CUTab, FileTab: old.FileTab, Text: old.Text, GoFunc: old.GoFunc,
		MinPC: old.Text + uint64(ftab[0].EntryOff), MaxPC: vaddr.Virtual(base, maxPC), Bad: 1,
	}
	now.PCLnTable = add(pclntable, len(pclntable))
	now.FTab = add(flat.Bytes(ftab), len(ftab))
	now.FindFuncTab = add(flat.Bytes(newFindFuncTab(ftab)), 0).Addr
	now.PCTab = add(pctab, len(pctab))
	image.Add(".gopclntab.postlink", 4, data)
	return now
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

// linkModule stores the moduledata, and puts it after the first in the runtime's list.
func (r *Reservation) linkModule(image *elfwrite.Image, now golang.ModuleData) error {
	inOutput := func(virtual uint64) vaddr.Out {
		addr, _ := r.index.File.Base.Out(virtual)
		return addr
	}
	addr := inOutput(r.section.Addr)
	data := r.program.EncodeModule(now)
	r.section.Parts = [][]byte{data}
	// A plugin links itself after the module that this points to. If that were still the first, ours would drop out of the list.
	last, ok := r.program.Symbol(golang.LastModuleSymbol)
	if !ok {
		return fmt.Errorf("%s is not among its symbols; optimize first and strip afterwards", golang.LastModuleSymbol)
	}
	next := vaddr.Add(r.program.ModuleAddr, r.program.ModuleOffset("next"))
	pointers := []elfwrite.Pointer{{Place: vaddr.Unmoved(next), Target: addr}, {Place: vaddr.Unmoved(last), Target: addr}}
	for _, field := range []string{"pcHeader", "funcnametab", "cutab", "filetab", "pctab", "pclntable", "ftab", "findfunctab", "minpc", "maxpc", "text", "gofunc"} {
		offset := r.program.ModuleOffset(field)
		pointers = append(pointers, elfwrite.Pointer{Place: vaddr.Add(addr, offset), Target: inOutput(binary.LittleEndian.Uint64(data[offset:]))})
	}
	return image.SetPointers(pointers)
}
