package golang

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"unsafe"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/elfwrite"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// Module describes the moved Go code to the runtime. Its methods are called in
// the order in which they stand here, and on nil they do nothing.
type Module struct {
	program *Program
	index   *index.Index
	layout  *elfwrite.Layout
	image   *elfwrite.Image
	section *elfwrite.Section
	// functions are in the order of their new entries.
	functions []moved
}

// NewModule makes room for a module, in a segment of its own: a plugin adds itself to the last module.
// It reorders the new code, hot and then cold, so that the Go part is one range, which the runtime
// takes for Go code all through. It returns nil if no Go code moves.
func (p *Program) NewModule(x *index.Index, layout *elfwrite.Layout, hot, cold []*emit.Fragment) *Module {
	if p == nil {
		return nil
	}
	rank := func(f *emit.Fragment) index.Flags { return x.Funcs[f.Code.Func].Flags & index.HasPCTables }
	slices.SortStableFunc(hot, func(a, b *emit.Fragment) int { return cmp.Compare(rank(a), rank(b)) })
	slices.SortStableFunc(cold, func(a, b *emit.Fragment) int { return cmp.Compare(rank(b), rank(a)) })
	m := &Module{program: p, index: x, layout: layout}
	for _, f := range hot {
		if rank(f) != 0 && f == &f.Code.Fragments[0] {
			// Describe has checked both.
			function, _ := p.functionAt(x.Funcs[f.Code.Func].Addr)
			tree, _ := p.inlineTree(function)
			m.functions = append(m.functions, moved{function: function, tree: tree})
		}
	}
	if len(m.functions) == 0 {
		return nil
	}
	layout.StartSegment(elf.PF_R | elf.PF_W)
	m.section = layout.Reserve(".go.module.postlink", elf.SHT_PROGBITS, 8, moduleSize)
	return m
}

// PlaceMarks adds the inline marks, between the hot code and the cold.
func (m *Module) PlaceMarks() {
	if m == nil {
		return
	}
	start := m.layout.Next(1)
	at := start
	for i := range m.functions {
		m.functions[i].marks = at
		at += m.functions[i].marksSize()
	}
	m.layout.Add(".text.postlink.marks", 1, bytes.Repeat([]byte{amd64.TrapByte}, int(at-start)))
}

// Write adds the tables to the last segment, joins the module to the first, and makes the methods follow their code.
func (m *Module) Write(image *elfwrite.Image, linker *emit.Linker, moves *addrmap.Map, workers parallel.Workers) error {
	if m == nil {
		return nil
	}
	m.image = image
	byEntry := make(map[uint32]*moved, len(m.functions))
	for i := range m.functions {
		byEntry[m.functions[i].addr] = &m.functions[i]
	}
	for i := range moves.Fragments {
		if f := byEntry[moves.Fragments[i].Function]; f != nil {
			f.fragments = append(f.fragments, &moves.Fragments[i])
		}
	}
	translators := slices.Repeat([]translator{{values: m.program.values, instrumented: moves.Instrumented}}, workers.Count())
	err := workers.Try(len(m.functions), func(worker, i int) error { return translators[worker].translate(&m.functions[i]) })
	if err == nil {
		m.redirectMethods(linker)
		err = m.join(m.addTables())
	}
	if err != nil {
		return fmt.Errorf("has Go runtime tables that can't be rewritten (%w)", err)
	}
	return nil
}

// addTables returns a module that has only what looking up an address needs.
func (m *Module) addTables() module {
	old, text := &m.program.module, uint32(m.program.module.text)
	var (
		trees   []inlinedCall
		records []byte
		entries []entry
		end     uint32
	)
	// Offset 0 means no table.
	values, treesAt := []byte{0}, m.image.Next(4)-uint32(old.funcData)
	for i := range m.functions {
		f, record := &m.functions[i], uint32(len(records))
		for _, fragment := range f.fragments {
			entries, end = append(entries, entry{fragment.Start - text, record}), max(end, fragment.Start+fragment.Size+1)
		}
		if len(f.tree) > 0 {
			entries, end = append(entries, entry{f.marks - text, record}), max(end, f.marks+f.marksSize())
		}
		records = f.appendRecord(records, text, uint32(len(values)), treesAt+uint32(len(flat.Bytes(trees))))
		values, trees = append(values, f.encoded...), f.appendTree(trees)
	}
	slices.SortFunc(entries, byOffset)
	entries = append(entries, entry{offset: end - text})

	var data []byte
	add := func(table []byte, length int) slice {
		addr := uint64(m.image.Next(4)) + uint64(len(data))
		data = append(data, table...)
		return slice{addr, uint64(length), uint64(length)}
	}
	add(flat.Bytes(trees), 0)
	now := module{
		header: old.header, names: old.names, units: old.units, files: old.files, text: old.text, funcData: old.funcData,
		minPC: uint64(text + entries[0].offset), maxPC: uint64(end),
		// The runtime looks for types, data and interface tables only in the other modules.
		bad: 1,
	}
	now.records, now.entries = add(records, len(records)), add(flat.Bytes(entries), len(entries))
	now.buckets, now.values = add(flat.Bytes(bucketsOf(entries)), 0).addr, add(values, len(values))
	m.image.Add(".gopclntab.postlink", 4, data)
	return now
}

// bucket says from which entry to search forwards, for each part of 4,096 bytes of code (runtime.findfunc).
type bucket struct {
	first uint32
	more  [16]uint8
}

const subBucketSize = 256

func bucketsOf(entries []entry) (buckets []bucket) {
	start, end, i := entries[0].offset, entries[len(entries)-1].offset, uint32(0)
	for part := uint32(0); start+part*subBucketSize < end; part++ {
		for entries[i+1].offset <= start+part*subBucketSize {
			i++
		}
		if part%16 == 0 {
			buckets = append(buckets, bucket{first: i})
		}
		b := &buckets[len(buckets)-1]
		b.more[part%16] = uint8(min(i-b.first, 255))
	}
	return buckets
}

func (m *Module) redirectMethods(linker *emit.Linker) {
	types := m.program.file.SectionAt(uint32(m.program.module.types))
	for site, old := range m.program.methodCode() {
		if now := linker.Resolve(&index.Ref{Target: old, Func: m.index.EntryAt(old), Use: index.Address}); now != old {
			binary.LittleEndian.PutUint32(m.image.Edit(types)[site-types.Start():], now-uint32(m.program.module.text))
		}
	}
}

// join stores the module, and puts it after the first in the runtime's list.
func (m *Module) join(now module) error {
	addr := uint32(m.section.Addr)
	m.section.Parts = [][]byte{flat.Bytes([]module{now})}
	// If this still led to the first module, a plugin would take the new one's place.
	last, ok := m.program.symbol(lastModuleSymbol)
	if !ok {
		return fmt.Errorf("%s is not among its symbols; optimize first and strip afterwards", lastModuleSymbol)
	}
	pointers := []elfwrite.Pointer{{Place: m.program.moduleAddr + uint32(unsafe.Offsetof(now.next)), Target: addr}, {Place: last, Target: addr}}
	for _, field := range []*uint64{
		&now.header, &now.names.addr, &now.units.addr, &now.files.addr, &now.values.addr, &now.records.addr, &now.entries.addr,
		&now.buckets, &now.minPC, &now.maxPC, &now.text, &now.funcData,
	} {
		pointers = append(pointers, elfwrite.Pointer{Place: addr + uint32(uintptr(unsafe.Pointer(field))-uintptr(unsafe.Pointer(&now))), Target: uint32(*field)})
	}
	return m.image.SetPointers(pointers)
}
