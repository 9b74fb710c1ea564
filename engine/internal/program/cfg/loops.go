package cfg

// LoopDepths returns the number of loops around each block. Edges out of CallsCold blocks are ignored: most of those
// never return, and Go's jump back to the entry after growing the stack is no loop.
func (g *Graph) LoopDepths() []int32 {
	n := len(g.Blocks)
	sources := make([][]BlockID, n)
	// In a depth-first walk, the descendants of a block are numbered from its own number up to its end.
	number, end, order := make([]int, n), make([]int, n), make([]BlockID, 0, n)
	var walk func(BlockID)
	walk = func(id BlockID) {
		order = append(order, id)
		number[id] = len(order)
		for i, last := g.Out(id); i < last && !g.Blocks[id].Has(CallsCold); i++ {
			if to := g.Edges[i].To; to != Exit {
				sources[to] = append(sources[to], id)
				if number[to] == 0 {
					walk(to)
				}
			}
		}
		end[id] = len(order)
	}
	walk(0)

	// Going backwards finds inner loops first. Each is then collapsed into its header, with outermost as a union-find
	// forest (Tarjan, "Testing Flow Graph Reducibility").
	header, outermost, depths := make([]BlockID, n), make([]BlockID, n), make([]int32, n)
	for id := range BlockID(n) {
		header[id], outermost[id] = Exit, id
	}
	var pending []BlockID
	for i := len(order) - 1; i >= 0; i-- {
		head := order[i]
		pending = append(pending, sources[head]...)
		for len(pending) > 0 {
			id := pending[len(pending)-1]
			pending = pending[:len(pending)-1]
			for ; outermost[id] != id; id = outermost[id] {
				outermost[id] = outermost[outermost[id]]
			}
			if number[id] < number[head] || number[id] > end[head] {
				continue
			}
			depths[head] = 1
			if id != head {
				header[id], outermost[id], pending = head, head, append(pending, sources[id]...)
			}
		}
	}
	for _, id := range order {
		if header[id] != Exit {
			depths[id] += depths[header[id]]
		}
	}
	return depths
}
