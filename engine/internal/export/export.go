// Package export hands a profile to the tools that run before postlink: compilers and the linker.
//
// It starts from counts that are fitted to one binary's blocks, so a profile of an older build will do.
// The binary's line tables then tell where in today's source each count belongs.
//
//	counts on blocks + lines -> llvm.go    counts of lines, within their inlined calls
//	                         -> pprof.go   instructions that ran, by line and caller
//	counts on blocks         -> symbols.go an order of functions
package export

import (
	"iter"
	"strings"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/job"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/golang"
	"github.com/postlink/postlink/engine/internal/profile/ingest/sourcelines"
	"github.com/postlink/postlink/engine/internal/profile/match"
	"github.com/postlink/postlink/engine/internal/program"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Counted is a program with a profile laid over it.
type Counted struct {
	Job     *job.Job
	Program *program.Program
	// Moves is nil unless the program was restored from an optimized binary, whose DWARF is for the new addresses.
	Moves *addrmap.Map
	*match.Result
}

// symbolOf returns the name of a function's symbol, or "".
func (c *Counted) symbolOf(id index.FuncID) string {
	x := c.Program.Index
	if name := x.NameOf(id); name != nil {
		return x.Text(name)
	}
	return ""
}

// sourceName takes from a symbol what was added after the compiler looked the function up in a profile, such as
// a version, or ThinLTO's ".llvm.N".
func sourceName(symbol string) string {
	symbol, _, _ = strings.Cut(symbol, "@")
	for _, suffix := range []string{".llvm.", ".part.", ".specialized.", ".constprop.", ".isra.", ".lto_priv."} {
		symbol, _, _ = strings.Cut(symbol, suffix)
	}
	return symbol
}

// goFunc returns Go's record of a function, if it has one.
func (c *Counted) goFunc(id index.FuncID) (golang.Func, bool) {
	if c.Program.Go == nil {
		return golang.Func{}, false
	}
	return c.Program.Go.FuncAt(c.Program.Index.Funcs[id].Addr)
}

// instruction is one of a function's, with the place in the source that it comes from.
type instruction struct {
	sourcelines.Row
	block cfg.BlockID
	size  uint64
}

// instructions yields those of a function that has a graph, without the padding between its blocks.
func (c *Counted) instructions(builder *cfg.Builder, id index.FuncID, lines sourcelines.Table) iter.Seq[instruction] {
	return func(yield func(instruction) bool) {
		g, _ := builder.Borrow(id)
		for block := range g.Hubs() {
			b := &g.Blocks[block]
			first, end := builder.Instructions(block)
			for i := first; i < end; i++ {
				inst := &builder.Listing.Insts[i]
				if inst.Addr >= vaddr.Add(b.Addr, b.Body+uint32(b.JumpSize)) {
					break
				}
				if !yield(instruction{lines.At(inst.Addr), block, uint64(inst.Len)}) {
					return
				}
			}
		}
	}
}
