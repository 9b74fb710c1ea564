package globals

import (
	"slices"
	"strings"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// pinMarkers handles the symbols that have no size but are referred to. Such a marker
// usually stands for the start or the end of a range, and nothing says how far that reaches.
func (p *planner) pinMarkers(markers []uint32) {
	symbols := &p.index.File.Symbols
	for _, i := range markers {
		if addr, ok := p.index.File.Base.In(symbols.List[i].Value); ok {
			p.pinMarker(addr, symbols.Name(i))
		}
	}
}

func (p *planner) pinMarker(addr vaddr.In, name string) {
	switch {
	case slices.Contains([]string{"__data_start", "data_start", "__bss_start"}, name):
		// Garbage collectors scan from here for pointers, and would miss a new section.
		for _, s := range p.chosen {
			s.inPlace = s.inPlace || s.isWritable()
		}
		return
	case slices.Contains([]string{"__TMC_END__", "__dso_handle", "_edata", "edata", "_end", "end"}, name):
		// These come from the linker or the start-up code, and never mean the end of the object before them.
		p.pin(addr, marked)
		return
	case strings.HasPrefix(name, ".LANCHOR"):
		// GCC reaches many variables by offsets from one section anchor, and those offsets have no relocations.
		if s := p.chosen.at(addr); s != nil {
			s.pinRange(addr, s.End(), marked)
		}
	case strings.HasPrefix(name, ".L"):
		p.pin(addr, unbounded)
		return
	}
	p.pin(addr, marked)
	p.pin(addr-1, marked)
	// A program may walk from table_start to table_end.
	for _, pair := range [][2]string{{"start", "end"}, {"start", "stop"}, {"begin", "end"}} {
		if s := p.chosen.at(addr); s != nil && strings.Contains(name, pair[0]) {
			if ends := p.index.Named(strings.Replace(name, pair[0], pair[1], 1)); len(ends) > 0 {
				s.pinRange(addr, ends[len(ends)-1].Addr, marked)
			}
		}
	}
}
