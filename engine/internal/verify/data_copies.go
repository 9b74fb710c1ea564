package verify

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/elffile"
	"github.com/postlink/postlink/engine/internal/flat"
	"github.com/postlink/postlink/engine/internal/x86"
)

// findIntactSections lists the read-only sections in which no data has landed and the loader changes nothing.
func (c *checker) findIntactSections() {
	for _, s := range c.in.Loaded {
		holds := func(addr uint64) bool { return addr-s.Addr < s.Size }
		intact := !s.Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) &&
			slices.ContainsFunc(c.claim.Data, func(m addrmap.Move) bool { return holds(uint64(m.Old)) }) &&
			!slices.ContainsFunc(c.claim.Data, func(m addrmap.Move) bool { return holds(uint64(m.New)) }) &&
			!slices.ContainsFunc(c.in.Loaded, func(table *elffile.Section) bool {
				return table.Is(elf.SHT_RELA) &&
					slices.ContainsFunc(flat.Records[elffile.Relocation](table.Data), func(r elffile.Relocation) bool { return holds(r.Addr) })
			})
		if intact {
			c.data.intact = append(c.data.intact, span{s.Start(), s.End()})
		}
	}
}

// readsOldCopy reports whether the operand, whose field is at site in the input, is an unchanged indexed load
// from an intact section. It then reads what it did, whichever object it belongs to.
func (w *worker) readsOldCopy(inst *x86.Inst, site, old, now uint32) bool {
	if old != now || inst.RIPRelative() || inst.Access() != x86.Read ||
		!slices.ContainsFunc(w.data.intact, func(s span) bool { return s.start <= old && old < s.end }) {
		return false
	}
	w.oldLoads = append(w.oldLoads, site)
	return true
}

// oldCopyLoads returns the sites that readsOldCopy has accepted.
func (c *checker) oldCopyLoads() map[uint32]bool {
	sites := map[uint32]bool{}
	for _, site := range gather(c, func(w *worker) []uint32 { return w.oldLoads }) {
		sites[site] = true
	}
	return sites
}
