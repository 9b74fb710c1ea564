package verify

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// pairSections finds each loaded section of the input in the output.
func (c *checker) pairSections() error {
	c.kept = make([]*elffile.Section, len(c.in.Sections))
	c.added = slices.Clone(c.out.Loaded)
	for _, old := range c.in.Loaded {
		i := slices.IndexFunc(c.added, func(s *elffile.Section) bool {
			return s.Addr == old.Addr && (s.Name == old.Name || s.Name == old.Name+".orig")
		})
		if i < 0 && c.isReplaced(old) {
			c.replaced = append(c.replaced, old)
			c.watched.add(old.Start(), uint32(old.Size))
			continue
		}
		if i < 0 && c.mayEvict(old) {
			// A table that a longer copy has taken over from may be in the way of the program headers too.
			name := old.Name
			if c.out.Section(name+".orig") != nil {
				name += ".orig"
			}
			i = slices.IndexFunc(c.added, func(s *elffile.Section) bool {
				return s.Name == name && (c.out.rangeOf(s).Start >= c.oldEnd || s.Addr > old.Addr && s.Addr-c.keptLoads[0].Vaddr < c.keptLoads[0].Filesz)
			})
			c.evicted = append(c.evicted, old)
		}
		if i < 0 {
			return fmt.Errorf("the section %q is no longer at %#x", old.Name, old.Addr)
		}
		now := c.added[i]
		if now.Size < old.Size || now.Size > old.Size && !c.mayGrow(old) || now.Type != old.Type || (now.Flags^old.Flags)&^uint64(elf.SHF_INFO_LINK) != 0 || (now.Addr-old.Addr)%max(old.Addralign, 1) != 0 {
			return fmt.Errorf("the section %q has another size, type or alignment", old.Name)
		}
		c.kept[old.Index], c.added = now, slices.Delete(c.added, i, i+1)
	}
	for _, old := range c.evicted {
		c.watched.add(old.Start(), uint32(old.Size))
		if now := c.kept[old.Index]; c.out.rangeOf(now).Start >= c.oldEnd {
			c.explainSection(now)
		}
	}
	return c.together(c.checkEvictedAreUnread, c.checkReplacedAreUnread)()
}

const emptyFramesName = ".eh_frame.empty"

// isReplaced reports whether a new table takes over from a section. The check of that table shows that it says all that the old one did.
func (c *checker) isReplaced(old *elffile.Section) bool {
	now := c.out.Section(old.Name)
	return (old.Name == goTableName || old.Name == ".eh_frame" || old.Name == ".eh_frame_hdr" || old.Name == ".sframe" && c.in.Segment(elffile.SegmentSFrame) != nil) && !old.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) &&
		slices.Contains(c.added, now) && c.out.rangeOf(now).Start >= c.oldEnd
}

// checkReplacedAreUnread lets only the start files and the linker name a place in a table that is gone.
// The start files register the table, so an empty one must be left there. checkValue refuses any other reference.
func (c *checker) checkReplacedAreUnread() error {
	symbols := &c.in.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		home := c.in.Home(sym)
		if !slices.Contains(c.replaced, home) || sym.Type() == elf.STT_SECTION || symbols.IsMapping(uint32(i)) || home.Name == goTableName {
			continue
		}
		switch name := symbols.Name(uint32(i)); name {
		case "__FRAME_END__", "__EH_FRAME_LIST_END__", "__GNU_EH_FRAME_HDR":
		case "__EH_FRAME_BEGIN__", "__EH_FRAME_LIST__":
			s := c.out.Section(emptyFramesName)
			if s == nil || !slices.Contains(c.added, s) || s.Addr != sym.Value || string(s.Data) != "\x00\x00\x00\x00" {
				return fmt.Errorf("the unwind table that %s names is gone, and no empty one is in its place", name)
			}
			c.emptyFrames = s
		default:
			return fmt.Errorf("the section %q has moved, but the program may find it by %.200q", home.Name, name)
		}
	}
	return c.checkNoneIsRegistered()
}

// checkNoneIsRegistered finds a start file that has lost its symbols by what it does: it loads the address of a
// record in the table as a first argument. Without relocations, nothing else shows that this number is an address.
func (c *checker) checkNoneIsRegistered() error {
	frames := c.in.Section(".eh_frame")
	if c.in.IsPIC() || c.emptyFrames != nil || !slices.Contains(c.replaced, frames) || c.symbolNamed("frame_dummy") != 0 {
		return nil
	}
	const moveToEDI = 0xbf
	starts := map[uint64]bool{}
	for at := uint64(0); at+4 <= frames.Size; at += 4 + uint64(binary.LittleEndian.Uint32(frames.Data[at:])) {
		starts[frames.Addr+at] = true
	}
	for _, s := range c.in.Loaded {
		for _, code, found := bytes.Cut(s.Data, []byte{moveToEDI}); s.IsCode() && found && len(code) > 4; _, code, found = bytes.Cut(code, []byte{moveToEDI}) {
			if addr := uint64(binary.LittleEndian.Uint32(code)); addr-frames.Addr < frames.Size && starts[addr] {
				return fmt.Errorf("the unwind table is gone, but the code may register it by the address %#x", addr)
			}
		}
	}
	return nil
}

// isGone reports whether the output has lost the input's byte at addr.
func (c *checker) isGone(addr vaddr.In) bool {
	return slices.ContainsFunc(c.replaced, func(s *elffile.Section) bool { return s.Range().Has(addr) }) && (c.emptyFrames == nil || c.emptyFrames.Start() != addr)
}

// checkEvictedAreUnread refuses to let a section move if the program may read it. Without relocations no reference would show
// that, so it goes by two signs: a note that is not the toolchain's, or a symbol other than glibc's for its ABI note and those of checkIPLT.
func (c *checker) checkEvictedAreUnread() error {
	for _, s := range c.evicted {
		for note := range s.Notes() {
			if note.Owner != "GNU" && note.Owner != "Go" && note.Owner != "FDO" {
				return fmt.Errorf("the section %q has moved, but holds the program's own note", s.Name)
			}
		}
	}
	symbols := &c.in.Symbols
	for i := range symbols.List {
		sym := &symbols.List[i]
		if home := c.in.Home(sym); slices.Contains(c.evicted, home) && sym.Type() != elf.STT_SECTION && !symbols.IsMapping(uint32(i)) &&
			!slices.Contains([]string{"__abi_tag", ipltStart, ipltEnd}, symbols.Name(uint32(i))) {
			return fmt.Errorf("the section %q has moved, but the program may find it by %.200q", home.Name, symbols.Name(uint32(i)))
		}
	}
	return nil
}

// mayEvict reports whether the section may move, as the loader finds it only through a program header or the dynamic section, or checkIPLT follows it.
func (c *checker) mayEvict(s *elffile.Section) bool {
	return s.Data != nil && !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) && (s.Is(elf.SHT_NOTE) || s.Name == ".interp" || c.isIPLT(s) ||
		slices.ContainsFunc(c.in.Dynamic, func(d elf.Dyn64) bool { return namesTable(d) && d.Val == s.Addr }))
}

func namesTable(d elf.Dyn64) bool {
	const packedRelocations elf.DynTag = 36
	switch elf.DynTag(d.Tag) {
	case elf.DT_HASH, elf.DT_GNU_HASH, elf.DT_STRTAB, elf.DT_SYMTAB, elf.DT_VERSYM, elf.DT_VERNEED, elf.DT_VERDEF, elf.DT_RELA, elf.DT_JMPREL, packedRelocations:
		return true
	}
	return false
}

// placeOf returns the output address of the input's byte at addr.
func (c *checker) placeOf(addr vaddr.In) vaddr.Out {
	for _, s := range c.evicted {
		if s.Range().Has(addr) {
			return vaddr.At(c.out.rangeOf(c.kept[s.Index]).Start, vaddr.OffsetFrom(s.Start(), addr))
		}
	}
	return vaddr.Unmoved(addr)
}

// isNew reports whether the output has nothing of the input at addr.
func (c *checker) isNew(addr vaddr.Out) bool { return addr >= c.oldEnd || c.inset.Has(addr) }

// isNewCode reports whether the range lies in one of the output's own code sections.
func (c *checker) isNewCode(s vaddr.OutRange) bool {
	return c.isNew(s.Start) && c.out.isCode(s.Start) && c.out.bytes(s.Start, s.Size()) != nil
}
