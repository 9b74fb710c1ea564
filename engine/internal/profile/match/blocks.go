package match

import (
	"cmp"
	"maps"
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
)

// evidence is why two blocks were paired, from the weakest reason to the strongest.
type evidence uint8

const (
	byPlace evidence = iota + 1
	byCallee
	byLooseHash
	byStrictHash
)

// pairing says which block of an edited function was which.
type pairing struct {
	old, new *blockGraph
	// how runs parallel to the new blocks.
	how []evidence
	// paired lists the new blocks that have a partner, in the order in which they got it.
	paired []int32
	keyed  []keyedBlock
}

// key has a hash for each block of the old build and of the new. Blocks with equal hashes may be paired.
type key struct{ old, new []uint64 }

// pairBlocks starts from the blocks that are unmistakable, by their code and its surroundings,
// and works outwards along the edges, where far less is needed to tell blocks apart.
func pairBlocks(old, new *blockGraph) *pairing {
	p := &pairing{old: old, new: new, how: make([]evidence, len(new.blocks))}
	keys := func(hash func(*profile.Block) uint32) (keys [3]key) {
		was, is := old.labels(hash), new.labels(hash)
		for depth := range keys {
			keys[depth] = key{was[depth], is[depth]}
		}
		return keys
	}
	strict := keys(func(b *profile.Block) uint32 { return b.Hash })
	loose := keys(func(b *profile.Block) uint32 { return b.LooseHash })
	byHashes := func(was, is []int32) {
		for _, k := range [...]key{strict[1], loose[1], strict[0], loose[0]} {
			p.pairUnique(was, is, k)
		}
	}

	// Short blocks, such as a test and a jump, are everywhere.
	const minSize = 16
	p.add(0, 0)
	p.anchor(strict[2], 0)
	p.anchor(loose[2], 0)
	p.anchor(strict[1], minSize)
	p.anchor(strict[0], 2*minSize)
	p.grow(byHashes, false)
	p.anchor(strict[1], 0)
	p.anchorCalls()
	p.anchor(loose[1], 0)
	p.anchor(strict[0], minSize)
	p.anchor(loose[0], 2*minSize)
	p.grow(byHashes, true)
	p.grow(func(was, is []int32) { byHashes(was, is); p.pairLast(was, is) }, false)
	return p
}

func (p *pairing) add(was, is int32) {
	p.old.partner[was], p.new.partner[is], p.paired = is, was, append(p.paired, is)
	switch a, b := &p.old.blocks[was], &p.new.blocks[is]; {
	case a.Hash == b.Hash:
		p.how[is] = byStrictHash
	case a.LooseHash == b.LooseHash:
		p.how[is] = byLooseHash
	default:
		p.how[is] = byPlace
	}
}

// anchor pairs the blocks of at least size bytes whose key is unique in the whole function.
func (p *pairing) anchor(k key, size uint32) {
	all := func(o *blockGraph) (list []int32) {
		for b := range int32(len(o.blocks)) {
			if o.isOpen(b) && o.blocks[b].Size >= size {
				list = append(list, b)
			}
		}
		return list
	}
	p.pairUnique(all(p.old), all(p.new), k)
}

func (p *pairing) anchorCalls() {
	for _, callee := range slices.Sorted(maps.Keys(p.old.callers)) {
		was := p.old.callers[callee]
		if is, called := p.new.callers[callee]; called && p.old.isOpen(was) && p.new.isOpen(is) {
			p.add(was, is)
			p.how[is] = max(p.how[is], byCallee)
		}
	}
}

// grow calls choose with the successors of each pair of blocks, and then with their predecessors. It goes on
// with the pairs that choose adds. With adjacent, it also tries the blocks before and after in memory.
func (p *pairing) grow(choose func(was, is []int32), adjacent bool) {
	offer := func(was, is []int32) {
		if slices.ContainsFunc(was, p.old.isOpen) && slices.ContainsFunc(is, p.new.isOpen) {
			choose(was, is)
		}
	}
	for i, inMemory := 0, 0; i < len(p.paired) || adjacent && inMemory < len(p.paired); {
		if i < len(p.paired) {
			is := p.paired[i]
			was := p.new.partner[is]
			offer(p.old.next[was], p.new.next[is])
			offer(p.old.previous[was], p.new.previous[is])
			i++
			continue
		}
		is := p.paired[inMemory]
		was := p.new.partner[is]
		offer([]int32{was + 1}, []int32{is + 1})
		offer([]int32{was - 1}, []int32{is - 1})
		inMemory++
	}
}

type keyedBlock struct {
	key   uint64
	isNew int32
	block int32
}

// pairUnique pairs the open blocks whose key no other in the two lists has.
func (p *pairing) pairUnique(was, is []int32, k key) {
	list := p.keyed[:0]
	for _, b := range was {
		if p.old.isOpen(b) {
			list = append(list, keyedBlock{k.old[b], 0, b})
		}
	}
	for _, b := range is {
		if p.new.isOpen(b) {
			list = append(list, keyedBlock{k.new[b], 1, b})
		}
	}
	slices.SortFunc(list, func(a, b keyedBlock) int { return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.isNew, b.isNew)) })
	p.keyed = list
	for len(list) > 0 {
		n := 1
		for n < len(list) && list[n].key == list[0].key {
			n++
		}
		if n == 2 && list[0].isNew < list[1].isNew {
			p.add(list[0].block, list[1].block)
		}
		list = list[n:]
	}
}

// pairLast pairs two blocks if each is the only open one in its list, and they have as many successors.
func (p *pairing) pairLast(was, is []int32) {
	only := func(o *blockGraph, list []int32) int32 {
		i := slices.IndexFunc(list, o.isOpen)
		if i < 0 || slices.ContainsFunc(list[i+1:], o.isOpen) {
			return unpaired
		}
		return list[i]
	}
	if a, b := only(p.old, was), only(p.new, is); a != unpaired && b != unpaired && len(p.old.next[a]) == len(p.new.next[b]) {
		p.add(a, b)
	}
}

// recovered sums the counts of the old blocks that were paired. Even unrelated functions have blocks that
// pair by their place alone, so those count only with trustPlaces.
func (p *pairing) recovered(trustPlaces bool) (sum uint64) {
	for was, block := range p.old.blocks {
		if is := p.old.partner[p.old.onward[was]]; is != unpaired && (trustPlaces || p.how[is] > byPlace) {
			sum = profile.Add(sum, block.Count)
		}
	}
	return sum
}
