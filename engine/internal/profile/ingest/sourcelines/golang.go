package sourcelines

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
)

// OfGo returns the rows of a Go function. They come from the runtime's tables, as those of its own
// profiles do, so the program needs no DWARF.
func OfGo(p *golang.Program, f golang.Func) (rows Table) {
	lines, files := readRuns(p, f.PCLn), readRuns(p, f.PCFile)
	nodes := readRuns(p, f.PCDataOffset(golang.PCDataInlTreeIndex))
	tree, _ := p.InlineTree(f)
	scopes := []*Scope{{Name: p.NameAt(f.NameOff), FirstLine: int64(f.StartLine), IsWrapper: golang.IsWrapper(f.FuncID)}}
	// A node comes after its parent in the tree, so a scope that is not there yet can only be a damaged table's.
	position := func(at vaddr.Offset) Position {
		scope := scopes[0]
		if node := int(nodes.at(at).value); node >= 0 && node+1 < len(scopes) {
			scope = scopes[node+1]
		}
		return Position{Scope: scope, File: p.FileName(f, files.at(at).value), Line: int64(max(lines.at(at).value, 0))}
	}
	for _, call := range tree {
		scopes = append(scopes, &Scope{Name: p.NameAt(call.NameOff), FirstLine: int64(call.StartLine), Call: position(call.ParentPC), IsWrapper: golang.IsWrapper(call.FuncID)})
	}
	for at := vaddr.Offset(0); uint32(at) < f.Code.Size(); at = min(lines.at(at).end, files.at(at).end, nodes.at(at).end) {
		rows = append(rows, Row{Addr: vaddr.At(f.Code.Start, at), Position: position(at)})
	}
	return rows
}

// run is a stretch of a function in which a pc-value table has one value.
type run struct {
	end   vaddr.Offset
	value int32
}

type runs []run

func readRuns(p *golang.Program, table uint32) (all runs) {
	for end, value := range golang.PCValues(p.PCTab, table, p.Quantum) {
		all = append(all, run{end, value})
	}
	return append(all, run{^vaddr.Offset(0), -1})
}

func (all runs) at(offset vaddr.Offset) run {
	return all[sort.Search(len(all)-1, func(i int) bool { return all[i].end > offset })]
}
