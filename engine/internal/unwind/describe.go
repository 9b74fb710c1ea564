package unwind

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/arch"
)

// Description is the unwind and exception information of one output fragment, which
// has no address yet. The zero value stands for a function that has none.
type Description struct {
	program    []byte      // the FDE's CFI
	firstRules programSpan // as in programWriter
	// siteTable is nil unless cie.lsda is set.
	*siteTable
	cie    cieChoice
	hasFDE bool
}

// siteTable is the content of a fragment's LSDA, which most fragments lack.
type siteTable struct {
	sites    []fragmentSite
	handlers *handlers // nil if no site has an action
}

// MaxSize returns a bound on the bytes of the fragment's FDE, of its entry in .eh_frame_hdr and of its LSDA.
func (d *Description) MaxSize() int {
	if !d.hasFDE {
		return 0
	}
	size := HeaderSize(1) - HeaderSize(0) + fdeSize(len(d.program), true)
	if d.cie.lsda {
		const largestSite = 3*4 + 2
		size += lsdaShape{sites: uint32(largestSite * len(d.sites))}.size(d.handlers)
	}
	return size
}

// Describe encodes the FDE and call-site table for one output fragment. The pieces are in
// output order, and cover the fragment without gaps. The steps are those
// of the probes among them. It is safe for concurrent use.
func (f *Frame) Describe(pieces []addrmap.LocalPiece, steps ...arch.StackStep) Description {
	if f == nil || len(f.rows.starts) == 0 {
		return Description{}
	}
	s := f.table.scratch.Get().(*scratch)
	defer f.table.scratch.Put(s)
	d := Description{cie: f.cie, hasFDE: true}
	w := programWriter{rowTable: &f.rows, out: s.program[:0], dataAlign: 1, now: f.initial, steps: steps, stackPointer: uint32(f.table.image.StackPointer), hasLandingPads: len(f.sites) > 0}
	if !f.cie.noRules {
		w.dataAlign = f.table.cies[f.cie.template].dataAlign
	}
	if len(steps) > 0 {
		// Probes add rules to the table. Other goroutines may be reading the frame's, so use a copy.
		s.probed = rowTable{f.rows.starts, f.rows.states, append(s.probed.rules[:0], f.rows.rules...), append(s.probed.expressions[:0], f.rows.expressions...)}
		w.rowTable = &s.probed
	}
	s.program = w.appendProgram(pieces)
	d.program, d.firstRules = append(d.program, s.program...), w.firstRules
	if len(f.withLSDA) == 0 {
		return d
	}

	m := siteMapper{frame: f, out: s.mapped[:0]}
	for i := range pieces {
		m.add(&pieces[i])
	}
	s.mapped = m.out
	if !m.needsTable {
		return d
	}
	d.cie.lsda, d.siteTable = true, &siteTable{sites: slices.Clone(m.out)}
	for _, site := range d.sites {
		if site.action != 0 {
			d.handlers = f.handlers
			break
		}
	}
	return d
}
