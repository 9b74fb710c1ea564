package cfg

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/program/index"
)

// Identify returns a function's names and hashes as a profile holds them.
func Identify(x *index.Index, id index.FuncID) profile.Function {
	name, f := x.NameOf(id), &x.Funcs[id]
	record := profile.Function{Name: x.Text(name), Rank: name.Rank, FileRank: name.FileRank, Hash: f.Hash, LooseHash: f.LooseHash}
	if name.FileRank != 0 {
		record.File = x.FileOf(name)
	}
	return record
}

// ProfileBlocks returns the blocks of the last graph as a profile holds them, without counts. They last until the next call.
func (b *Builder) ProfileBlocks() []profile.Block {
	b.hashed = b.hashed[:0]
	offset := vaddr.Offset(0)
	for id, block := range b.graph.Blocks {
		hasher := index.NewHasher()
		for i, end := b.Instructions(BlockID(id)); i < end; i++ {
			hasher.Add(&b.Listing.Insts[i].Inst)
		}
		strict, loose := hasher.Sums()
		b.hashed = append(b.hashed, profile.Block{Offset: offset, Size: block.Size, Hash: uint32(strict), LooseHash: uint32(loose ^ loose>>32)})
		offset = vaddr.Add(offset, block.Size)
	}
	return b.hashed
}

// Record returns the last graph with its counts, as a profile holds it.
func (b *Builder) Record(counts *Counts) profile.Function {
	g := b.graph
	f := Identify(b.Index, g.Func)
	f.Entries, f.Sampled, f.Blocks = counts.Entries, counts.Sampled, slices.Clone(b.ProfileBlocks())
	for id := range f.Blocks {
		f.Blocks[id].Count = counts.Blocks[id]
	}
	for i, edge := range g.Edges {
		if edge.To != Exit {
			f.Edges = append(f.Edges, profile.Edge{From: uint32(edge.From), To: uint32(edge.To), Count: counts.Edges[i]})
		}
	}
	for _, call := range g.CallCounts(counts) {
		if block, callee := g.BlockAt(call.Addr), b.Index.NameOf(call.Callee); callee != nil && block != Exit {
			f.Calls = append(f.Calls, profile.Call{
				Block: uint32(block), Offset: vaddr.OffsetFrom(g.Blocks[block].Addr, call.Addr),
				Callee: b.Index.Text(callee), CalleeRank: callee.Rank, Count: call.Count,
			})
		}
	}
	return f
}
