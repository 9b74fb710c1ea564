package elfwrite

import (
	"bytes"
	"debug/elf"
	"slices"

	"github.com/klauspost/compress/zlib"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// go tool objdump and go tool pprof disassemble only the first section called .text, and readers of .gopclntab
// count from its address. No real section can run from there over the data to the new code. But Go's debug/elf searches
// the section headers from number 0, which is inactive, and which the loader, binutils, gdb and perf all pass over.
// So header 0 becomes a view of all the code, under that name.
//
// If the new code mirrors .text in the file (offsets.go), the view is that span of the file, and costs nothing. Otherwise it is a
// compressed copy, with zeros for what is not code. That lies in a section that strip takes for debug information.

// goText is the view.
type goText struct {
	text, last *Section
	// copy is nil if the view is a span of the file.
	copy *Section
}

// addGoText returns nil if the output needs no view: those tools disassemble by symbols.
func (im *Image) addGoText() (*goText, error) {
	text, symbols := im.file.Section(".text"), im.file.Symbols.Section
	movesGo := slices.ContainsFunc(im.functions, func(f *movedFunction) bool { return f != nil && f.Has(index.HasPCTables) })
	if !movesGo || text == nil || symbols == nil || im.Of(symbols).stripped {
		return nil, nil
	}
	added := im.newSegments[slices.IndexFunc(im.newSegments, func(l *newSegment) bool { return l.flags&elf.PF_X != 0 })].sections
	view := &goText{text: im.Of(text), last: added[len(added)-1]}
	if im.placeNewSegments(); view.last.Addr-view.last.Off == text.Addr-im.shifted(text.Off, text.Addr) {
		return view, nil
	}
	if info := im.file.Section(".debug_info"); info != nil && im.Of(info).stripped {
		return nil, nil
	}
	var code []*Section
	for _, s := range im.file.Loaded {
		if s.IsCode() && s.Addr >= text.Addr {
			im.Edit(s)
			code = append(code, im.Of(s))
		}
	}
	packed, err := compressSpan(append(code, added...))
	header := elf.Chdr64{Type: uint32(elf.COMPRESS_ZLIB), Size: view.size(), Addralign: 1}
	view.copy = im.addUnloaded(".debug_go_text", elf.SHT_PROGBITS, 8, flat.Bytes([]elf.Chdr64{header}), packed)
	return view, err
}

func (v *goText) size() uint64 { return v.last.Addr + v.last.Size - v.text.Addr }

// header returns section header 0, once the sections have their offsets.
func (v *goText) header() elf.Section64 {
	h := elf.Section64{Name: v.text.Section64.Name, Addr: v.text.Addr, Off: v.text.Off, Size: v.size()}
	if v.copy != nil {
		h.Flags, h.Off, h.Size = uint64(elf.SHF_COMPRESSED), v.copy.Off, v.copy.Size
	}
	return h
}

// compressSpan compresses sections that are in address order, with zeros between them.
// LLVM's readers of DWARF unpack whatever a header calls compressed, and not all of them know zstd.
func compressSpan(sections []*Section) ([]byte, error) {
	var packed bytes.Buffer
	encoder := zlib.NewWriter(&packed)
	// An error of Write comes back from Close too.
	zeros, at := make([]byte, 32*elffile.PageSize), sections[0].Addr
	for _, s := range sections {
		for ; at < s.Addr; at += uint64(len(zeros)) {
			_, _ = encoder.Write(zeros[:min(s.Addr-at, uint64(len(zeros)))])
		}
		at = s.Addr
		for _, part := range s.Parts {
			_, _ = encoder.Write(part)
			at += uint64(len(part))
		}
	}
	err := encoder.Close()
	return packed.Bytes(), err
}
