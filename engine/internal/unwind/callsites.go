package unwind

import (
	"math"
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// fragmentSite is a call site in an output fragment.
type fragmentSite struct {
	start, end vaddr.Offset
	// pad is still the input's address, as the landing pad may end up in another fragment.
	pad    vaddr.In
	action uint32 // as in CallSite
}

// siteMapper builds a fragment's call-site table from the input's, piece by piece.
//
// A gap is code that has an LSDA but lies in none of its call sites. An exception that arrives
// there ends the program, as noexcept demands, so gaps must remain gaps.
type siteMapper struct {
	frame      *Frame
	out        []fragmentSite
	joinable   bool // no gap has followed the last site in out
	needsTable bool // some code has a landing pad or lies in a gap

	// current is the call site or gap that was last looked up in the input.
	current CallSite
	isGap   bool
}

// add maps one piece. Added code gets the handler of the instruction that follows it. It throws
// nothing itself, but a signal handler or asynchronous thread cancellation can unwind through it.
func (m *siteMapper) add(p *addrmap.LocalPiece) {
	for done := uint32(0); done < p.Size; {
		old, size := vaddr.Add(p.Old, done), p.Size-done
		if old < m.current.Start || old >= m.current.End {
			m.current, m.isGap = m.frame.siteAt(old)
		}
		if p.Kind == addrmap.Copy {
			size = min(size, vaddr.Distance(old, m.current.End))
		}
		start := vaddr.Add(p.Offset, done)
		m.cover(start, vaddr.Add(start, size))
		done += size
	}
}

// cover gives the fragment's bytes from start up to end the handler of the current site.
func (m *siteMapper) cover(start, end vaddr.Offset) {
	last := len(m.out) - 1
	switch {
	case m.isGap:
	case m.joinable && m.out[last].pad == m.current.Pad && m.out[last].action == m.current.action:
		m.out[last].end = end
	default:
		m.out = append(m.out, fragmentSite{start, end, m.current.Pad, m.current.action})
	}
	m.joinable = !m.isGap
	m.needsTable = m.needsTable || m.isGap || m.current.Pad != 0
}

// siteAt returns the call site or gap at addr. Code without an LSDA lets
// exceptions pass, so it counts as a call site without a landing pad.
func (f *Frame) siteAt(addr vaddr.In) (site CallSite, isGap bool) {
	part := firstAbove(f.withLSDA, addr)
	if part == len(f.withLSDA) {
		return CallSite{Start: addr, End: math.MaxUint32}, false
	}
	code := f.withLSDA[part]
	if addr < code.Start {
		return CallSite{Start: addr, End: code.Start}, false
	}
	i := sort.Search(len(f.sites), func(i int) bool { return f.sites[i].End > addr })
	if i == len(f.sites) {
		return CallSite{Start: addr, End: code.End}, true
	}
	if addr < f.sites[i].Start {
		return CallSite{Start: addr, End: min(code.End, f.sites[i].Start)}, true
	}
	return f.sites[i], false
}
