package link

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/rewrite/asm"
)

// Hot code that follows hot code can share a cache line with it. But after a function's lukewarm end,
// a little padding may save the next one a line:
//
//	|AAAAAAAA|AAaaaaaa|aaaaaaBB|BBBBBBbb|      capitals are hot, and take four lines
//	|AAAAAAAA|AAaaaaaa|aaaaaa  |BBBBBBBB|bb    three
//
// A line is as hot as its hottest byte. The sum of that over all lines is least if few are in use, whatever share of the work they must hold.

const lineSize = 64

// line is the last cache line that has some heat.
type line struct {
	number vaddr.Out
	heat   uint8
}

// addHeat returns by how much a fragment at addr raises the sum, and the last line after that.
func (l line) addHeat(fragment *asm.Fragment, addr vaddr.Out) (added int, last line) {
	for _, run := range fragment.HotRuns {
		first, end := vaddr.At(addr, run.Start)/lineSize, vaddr.At(addr, run.End-1)/lineSize
		if first != l.number {
			l = line{number: first}
		}
		added += int(max(l.heat, run.Heat)-l.heat) + int(end-first)*int(run.Heat)
		if l.heat = max(l.heat, run.Heat); end != first {
			l = line{end, run.Heat}
		}
	}
	return added, l
}

// coolestAddress returns the first of the addresses from earliest on at which a fragment adds the least heat.
func (l line) coolestAddress(fragment *asm.Fragment, earliest vaddr.Out) vaddr.Out {
	best := earliest
	least, _ := l.addHeat(fragment, best)
	for padding := fragment.Align; padding < MostPadding(fragment); padding += fragment.Align {
		addr := vaddr.Add(earliest, padding)
		if added, _ := l.addHeat(fragment, addr); added < least {
			best, least = addr, added
		}
	}
	return best
}

// MostPadding bounds the gap that Place leaves before a fragment.
func MostPadding(fragment *asm.Fragment) uint32 {
	if len(fragment.HotRuns) > 0 {
		return max(fragment.Align, lineSize)
	}
	return fragment.Align
}
