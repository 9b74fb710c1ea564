package globals

import (
	"slices"
	"strings"
)

// pinMarkers handles the symbols with no size that something refers to.
func (l *Layout) pinMarkers(markers []uint32) {
	symbols := &l.index.File.Symbols
	for _, i := range markers {
		l.pinMarker(uint32(symbols.List[i].Value), symbols.Name(i))
	}
}

func (l *Layout) pinMarker(addr uint32, name string) {
	switch {
	case slices.Contains([]string{"__data_start", "data_start", "__bss_start"}, name):
		// Garbage collectors scan from here for pointers, and would miss a new section.
		for _, s := range l.sections {
			s.inPlace = s.inPlace || s.isWritable()
		}
		return
	case slices.Contains([]string{"__TMC_END__", "__dso_handle", "_edata", "edata", "_end", "end"}, name):
		// The linker's and the start-up code's symbols belong to no object before them.
		l.pin(addr, marked)
		return
	case strings.HasPrefix(name, ".LANCHOR"):
		if s := l.sectionAt(addr); s != nil {
			s.pinRange(addr, s.End(), marked)
		}
	case strings.HasPrefix(name, ".L"):
		l.pin(addr, private)
		return
	}
	l.pin(addr, marked)
	l.pin(addr-1, marked)
	// A program may walk from one such symbol to its partner.
	for _, pair := range [][2]string{{"start", "end"}, {"start", "stop"}, {"begin", "end"}} {
		if s := l.sectionAt(addr); s != nil && strings.Contains(name, pair[0]) {
			if ends := l.index.Named(strings.Replace(name, pair[0], pair[1], 1)); len(ends) > 0 {
				s.pinRange(addr, ends[len(ends)-1].Addr, marked)
			}
		}
	}
}
