package unwind

import (
	"sort"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// Description is the unwind and exception information of one output fragment,
// at no address yet. The zero value stands for a function that has none.
type Description struct {
	program  []byte
	sites    []CallSite // Start and End count from the fragment's start; Pad is an input address
	handlers *handlers  // nil if no site has an action
	cie      cieChoice
	present  bool
}

// Describe encodes the FDE and call-site table for one output fragment. Pieces
// are in output order, with New counted from the fragment's start, and cover it
// without gaps. Steps are those of the probes in its added pieces. It is safe for concurrent use.
func (f *Frame) Describe(pieces []addrmap.Piece, steps ...amd64.StackStep) Description {
	if f == nil || len(f.rows.starts) == 0 {
		return Description{}
	}
	s := f.table.scratch.Get().(*scratch)
	defer f.table.scratch.Put(s)
	d := Description{cie: f.cie, present: true}
	w := programWriter{rowTable: &f.rows, out: s.program[:0], dataAlign: 1, now: f.initial, steps: steps, hasPads: len(f.sites) > 0}
	if !f.cie.bare {
		w.dataAlign = f.table.cies[f.cie.model].dataAlign
	}
	if len(steps) > 0 {
		// Probes need more rules, and the frame's own table is shared.
		s.probed = rowTable{f.rows.starts, f.rows.states, append(s.probed.rules[:0], f.rows.rules...), append(s.probed.expressions[:0], f.rows.expressions...)}
		w.rowTable = &s.probed
	}
	s.program = w.appendProgram(pieces)
	d.program = append(d.program, s.program...)
	if len(f.tabled) == 0 {
		return d
	}

	m := siteMapper{frame: f, out: s.sites[:0]}
	for i := range pieces {
		m.add(&pieces[i])
	}
	if s.sites = m.out; !m.needsTable {
		return d
	}
	d.cie.lsda, d.sites = true, append(d.sites, m.out...)
	for _, site := range d.sites {
		if site.action != 0 {
			d.handlers = f.handlers
			break
		}
	}
	return d
}

// siteMapper carries call sites over to a fragment.
type siteMapper struct {
	frame      *Frame
	out        []CallSite
	joinable   bool // no gap has followed the last of out
	needsTable bool // some code has a pad or lies in a gap

	// The input code last looked up, which is all treated alike.
	known CallSite
	isGap bool
}

// add treats added code as the instruction that it stands before: it throws nothing, but a
// signal handler may, and asynchronous cancellation does.
func (m *siteMapper) add(p *addrmap.Piece) {
	for done := uint32(0); done < p.Size; {
		old, size := p.Old+done, p.Size-done
		if old < m.known.Start || old >= m.known.End {
			m.known, m.isGap = m.frame.siteAt(old)
		}
		if p.Kind == addrmap.Copy {
			size = min(size, m.known.End-old)
		}
		m.cover(p.New+done, p.New+done+size)
		done += size
	}
}

func (m *siteMapper) cover(start, end uint32) {
	last := len(m.out) - 1
	switch {
	case m.isGap:
	case m.joinable && m.out[last].Pad == m.known.Pad && m.out[last].action == m.known.action:
		m.out[last].End = end
	default:
		m.out = append(m.out, CallSite{start, end, m.known.Pad, m.known.action})
	}
	m.joinable = !m.isGap
	m.needsTable = m.needsTable || m.isGap || m.known.Pad != 0
}

// siteAt returns the call site or gap at addr. Code without an LSDA lets
// exceptions pass, and so is a call site without a pad.
func (f *Frame) siteAt(addr uint32) (site CallSite, isGap bool) {
	part := firstAbove(f.tabled, addr)
	if part == len(f.tabled) {
		return CallSite{Start: addr, End: ^uint32(0)}, false
	}
	code := f.tabled[part]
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
