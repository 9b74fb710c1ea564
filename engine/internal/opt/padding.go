package opt

import (
	"github.com/postlink/postlink/engine/internal/arch/amd64"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/rewrite/emit"
)

// maxPaddedLoop is the size up to which a loop gains from running out of the decoded cache alone.
const maxPaddedLoop = 256

// padLoopJumps restores, where it pays, the padding that the compiler gave the function and that went with
// its idle NOPs: in small hot loops, no closing jump touches a boundary of amd64.JumpWindow. Elsewhere the bytes cost more.
func (p *planner) padLoopJumps(x *index.Index, hot []emit.Node) {
	g := p.graph
	if !x.Funcs[g.Func].Has(index.DroppableNops) {
		return
	}
	for latch := range hot {
		for i, end := g.Out(hot[latch].Block); i < end; i++ {
			to := g.Edges[i].To
			if to == cfg.Exit || to >= g.Hubs() || int(p.position[to]) > latch || p.counts.Edges[i] < minCount || hot[p.position[to]].Align == 0 ||
				p.offset[hot[latch].Block]-p.offset[to] > maxPaddedLoop {
				continue
			}
			for at := int(p.position[to]); at <= latch; at++ {
				hot[at].PadsJump, hot[at].TestSize = true, testSize(x, &g.Blocks[hot[at].Block])
			}
		}
	}
}

// testSize returns the size of the instruction that a block's conditional jump may be fused with.
func testSize(x *index.Index, block *cfg.Block) (size uint8) {
	var inst amd64.Inst
	for code := x.File.At(block.Addr)[:block.Body]; block.Ending == cfg.CondJump && len(code) > 0 && amd64.Decode(code, &inst); code = code[inst.Len:] {
		if !inst.IsNop() {
			size = inst.Len
		}
	}
	return size
}
