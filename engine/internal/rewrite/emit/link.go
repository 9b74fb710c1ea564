package emit

import (
	"encoding/binary"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Linker gives assembled code its addresses, and answers where any reference now leads.
type Linker struct {
	Index   *index.Index
	Workers parallel.Workers
	// Runtime is the address of the code that counts indirect calls' targets.
	Runtime uint32
	// MovedData, if set, returns the new target of a reference to data.
	MovedData func(ref *index.Ref) uint32
	// Fragments are those placed so far, in address order.
	Fragments []*Fragment

	// These are by function. callees and values are where branches and pointers lead, or 0 for the old entry.
	codes                    []*Code
	entries, callees, values []uint32
	tables                   []addrmap.Move
	relays                   []relay
	// cutFDEs shorten the FDEs of the old code that relays stand in.
	cutFDEs []Patch
}

// NewLinker returns a linker with nothing placed.
func NewLinker(x *index.Index, workers parallel.Workers) *Linker {
	n := len(x.Funcs)
	return &Linker{Index: x, Workers: workers, codes: make([]*Code, n), entries: make([]uint32, n), callees: make([]uint32, n), values: make([]uint32, n)}
}

// Place lays fragments out from addr, and returns the address after them.
func (l *Linker) Place(fragments []*Fragment, addr uint32) uint32 {
	for _, f := range fragments {
		f.Addr = elffile.AlignUp(addr+uint32(len(f.lead)), f.Align)
		// A runtime may look up the address after any instruction, and must find the same function.
		if addr = f.Addr + f.Size(); l.Index.Funcs[f.Code.Func].Has(index.NeedsByteAfter) {
			addr++
		}
		if f == &f.Code.Fragments[0] {
			addr = max(addr, l.placeEntry(f.Code))
		}
	}
	l.Fragments = append(l.Fragments, fragments...)
	return addr
}

// placeEntry decides where calls and pointers lead, and returns the first address that other code may take.
func (l *Linker) placeEntry(code *Code) uint32 {
	// A mock may write `movabs; jmp *%rax`, or `jmp *0(%rip)` and an address, over an entry.
	const longestPatch = 14
	id, entry := code.Func, code.Fragments[0].Addr
	f := &l.Index.Funcs[id]
	l.codes[id], l.entries[id] = code, entry
	if !f.Has(index.AddressPinned) {
		l.values[id] = entry
	}
	if !f.IsExposed() {
		l.callees[id] = entry
		return entry
	}
	l.callees[id] = l.values[id]
	return l.values[id] + longestPatch
}

// Moved returns a function's new code, or nil.
func (l *Linker) Moved(id index.FuncID) *Code {
	if id == index.None {
		return nil
	}
	return l.codes[id]
}

// Branch returns where a jump to the input address now leads.
func (l *Linker) Branch(addr uint32) uint32 {
	return l.Resolve(&index.Ref{Target: addr, Func: l.Index.EntryAt(addr), Use: index.Jump})
}

// Resolve returns the new target of a reference.
func (l *Linker) Resolve(ref *index.Ref) uint32 {
	switch {
	case ref.Func != index.None:
		list := l.values
		if ref.Use.IsBranch() {
			list = l.callees
		}
		if list[ref.Func] != 0 {
			return list[ref.Func]
		}
	case ref.Use == index.Label:
		if code := l.Moved(l.Index.Owner(l.Index.RangeAt(ref.Target))); code != nil {
			addr, _ := code.find(code.labels, ref.Target)
			return addr
		}
	case ref.Use == index.PatchSite:
		return l.Site(ref.Target)
	case l.MovedData != nil && !ref.Use.IsBranch():
		return l.MovedData(ref)
	}
	return ref.Target
}

// Site returns where the instruction at addr, or a byte of a function's lead, is now run.
// It may be called until the pieces get their addresses, in Map.
func (l *Linker) Site(addr uint32) uint32 {
	id := l.Index.SiteOwner(addr)
	code := l.Moved(l.Index.Owner(id))
	if code == nil {
		return addr
	}
	if entry := l.Index.Funcs[code.Func].Addr; id == code.Func && addr < entry {
		return code.Fragments[0].Addr - (entry - addr)
	}
	return code.copyOf(addr)
}

// Tables lays out the copied jump tables from addr, in the order of their functions, and returns their bytes.
// All fragments must have been placed.
func (l *Linker) Tables(addr uint32) []byte {
	var out []byte
	for _, f := range l.Fragments {
		if f != &f.Code.Fragments[0] {
			continue
		}
		for i := range f.Code.tables {
			t := &f.Code.tables[i]
			out = append(out, make([]byte, -len(out)&int(t.EntrySize-1))...)
			t.addr = addr + uint32(len(out))
			l.tables = append(l.tables, addrmap.Move{Old: t.Addr, New: t.addr, Size: t.MaxEntries * t.EntrySize})
			for _, s := range t.cases {
				var target uint32
				if s.fragment == outside {
					target = l.Branch(s.offset)
				} else {
					target = f.Code.addr(s)
				}
				if t.EntrySize == 4 {
					out = binary.LittleEndian.AppendUint32(out, target-t.addr)
				} else {
					out = binary.LittleEndian.AppendUint64(out, uint64(target))
				}
			}
		}
	}
	return out
}

// Text returns the linked code from start up to end. The tables must have been laid out.
func (l *Linker) Text(start, end uint32) []byte {
	text := make([]byte, end-start)
	first, _ := slices.BinarySearchFunc(l.Fragments, start, func(f *Fragment, addr uint32) int { return int(f.Addr) - int(addr) })
	last, _ := slices.BinarySearchFunc(l.Fragments, end, func(f *Fragment, addr uint32) int { return int(f.Addr) - int(addr) })
	fragments := l.Fragments[first:last]
	l.Workers.Each(len(fragments), func(_, i int) {
		f, from := fragments[i], start
		if i > 0 {
			from = fragments[i-1].Addr + fragments[i-1].Size()
		}
		for ; from < f.Addr; from++ {
			text[from-start] = amd64.TrapByte
		}
		copy(text[f.Addr-start-uint32(len(f.lead)):], f.lead)
		l.link(f, text[f.Addr-start:][:f.Size()])
	})
	if len(fragments) > 0 {
		last := fragments[len(fragments)-1]
		for at := last.Addr + last.Size(); at < end; at++ {
			text[at-start] = amd64.TrapByte
		}
	}
	return text
}

func (l *Linker) link(f *Fragment, out []byte) {
	copy(out, f.bytes)
	for i := range f.fixups {
		fix := &f.fixups[i]
		var target uint32
		switch {
		case fix.kind == toFragment:
			target = f.Code.Fragments[fix.Func].Addr + fix.Target
		case fix.kind == toEntered:
			target, _ = l.codes[fix.Func].find(l.codes[fix.Func].entered, fix.Target)
		case fix.kind == toCounter:
			target = f.Code.FirstCounter + fix.Target
		case fix.kind == toSite:
			target = f.Code.FirstSite + fix.Target
		case fix.kind == toRecorder:
			target = amd64.Recorder(l.Runtime, amd64.LinkKind(fix.Target))
		case fix.Use == index.JumpTable:
			target = f.Code.tables[fix.Func].addr
		default:
			target = l.Resolve(&fix.Ref)
		}
		fix.Field.Write(out[fix.Site:], l.Index.File.Base, f.Addr+fix.Site, target)
	}
}

// Frames returns what the unwind tables need of the placed fragments and relays.
func (l *Linker) Frames() []unwind.Placed {
	placed := make([]unwind.Placed, 0, len(l.Fragments)+len(l.relays))
	for _, f := range l.Fragments {
		placed = append(placed, f.Code.placed(f.Addr, f.Size(), &f.unwind))
	}
	for _, r := range l.relays {
		placed = append(placed, r.code.placed(r.addr, amd64.NearJumpSize, r.code.relayUnwind))
	}
	return placed
}

func (c *Code) placed(addr, size uint32, description *unwind.Description) unwind.Placed {
	placed := unwind.Placed{Start: addr, Size: size, Description: description}
	if len(c.pads) > 0 {
		placed.Pad = func(old uint32) uint32 {
			addr, _ := c.find(c.pads, old)
			return addr
		}
	}
	return placed
}

// Map gives the pieces their addresses, and returns the address map. It is the linker's last step.
func (l *Linker) Map() *addrmap.Map {
	m := &addrmap.Map{Fragments: make([]addrmap.Fragment, len(l.Fragments)), Tables: l.tables, Overwrites: l.overwrites()}
	l.Workers.Each(len(l.Fragments), func(_, i int) {
		f := l.Fragments[i]
		entry := l.Index.Funcs[f.Code.Func].Addr
		for p := range f.Pieces {
			f.Pieces[p].New += f.Addr
		}
		if lead := uint32(len(f.lead)); lead > 0 {
			f.Pieces = slices.Insert(f.Pieces, 0, addrmap.Piece{Old: entry - lead, New: f.Addr - lead, OldSize: lead, Size: lead})
		}
		m.Fragments[i] = addrmap.Fragment{Function: entry, Start: f.Addr, Size: f.Size(), Pieces: f.Pieces}
	})
	return m
}
