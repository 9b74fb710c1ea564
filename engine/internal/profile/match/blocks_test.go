package match

import (
	"math/rand/v2"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
)

// randomFunction has few kinds of block, so that only the graph tells them apart.
func randomFunction(random *rand.Rand, n int) (blocks []profile.Block, edges []profile.Edge) {
	for b := range uint32(n) {
		kind := 1 + random.Uint32N(12)
		blocks = append(blocks, profile.Block{Size: 4 * kind, Hash: kind, LooseHash: kind / 2})
		if int(b)+1 < n {
			edges = append(edges, profile.Edge{From: b, To: random.Uint32N(uint32(n))}, profile.Edge{From: b, To: b + 1})
		}
	}
	return blocks, edges
}

func TestBlocksAreFoundAfterEditsAndReordering(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	right, all := 0, 0
	for range 50 {
		n := 2 + random.IntN(400)
		old, oldEdges := randomFunction(random, n)
		place := append([]int{-1}, random.Perm(n-1)...)
		blocks, edges := make([]profile.Block, n), make([]profile.Edge, len(oldEdges))
		for b, block := range old {
			if place[b]++; random.IntN(10) == 0 {
				block.Hash, block.LooseHash = random.Uint32(), random.Uint32()
			}
			blocks[place[b]] = block
		}
		for i, edge := range oldEdges {
			edges[i] = profile.Edge{From: uint32(place[edge.From]), To: uint32(place[edge.To])}
		}
		p := pairBlocks(newGraph(old, oldEdges), newGraph(blocks, edges))
		for was, is := range p.old.partner {
			if is != unpaired && p.new.partner[is] != int32(was) {
				t.Fatalf("block %d has two partners", is)
			}
			if all++; int(is) == place[was] {
				right++
			}
		}
	}
	if right*100 < all*97 {
		t.Errorf("%d of %d blocks were found", right, all)
	}
}
