package verify

import (
	"debug/elf"
	"slices"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// tableIndex finds the claimed copies of jump tables.
type tableIndex struct {
	byNew map[vaddr.Out]int
	// isCopied holds the address of each original, and ends the one after it.
	isCopied, ends map[vaddr.In]bool
}

func (c *checker) indexTables() error {
	c.tables = tableIndex{map[vaddr.Out]int{}, map[vaddr.In]bool{}, map[vaddr.In]bool{}}
	for i, t := range c.claim.Tables {
		if t.Size == 0 || t.New < c.oldEnd || c.out.bytes(t.New, t.Size) == nil || !c.machine.indexTable(t) || c.in.SectionAt(t.Old).Has(elf.SHF_WRITE|elf.SHF_EXECINSTR) {
			return c.errorf("the address map has a jump table at %#x that is no copy of constants", t.New)
		}
		c.tables.byNew[t.New], c.tables.isCopied[t.Old] = i, true
		c.serial().explain(t.New, vaddr.Add(t.New, t.Size))
	}
	return nil
}

// mention notes that something may refer to addr. That matters in two cases. If a jump table is said to end there,
// it shows that other data starts. And in moved code, without relocations, addr may be a label.
func (w *worker) mention(addr vaddr.In) {
	if w.watched.Has(addr) && (w.tables.ends[addr] || !w.knowsPointers) {
		w.mentions = append(w.mentions, addr)
	}
}

func (c *checker) watchTableEnd(end vaddr.In) {
	c.tables.ends[end] = true
	c.watched.add(end, 1)
}

func (c *checker) sortedMentions() []vaddr.In {
	mentions := gather(c, func(w *worker) []vaddr.In { return w.mentions })
	slices.Sort(mentions)
	return mentions
}

// checkTablesAreUsed is told of each copy whether it is.
func (c *checker) checkTablesAreUsed(used []bool) error {
	if i := slices.Index(used, false); i >= 0 {
		return c.faultOut(c.claim.Tables[i].New, "is a copied jump table that nothing uses")
	}
	return nil
}

func (c *checker) tableFault(t addrmap.Move, user *function, format string, args ...any) error {
	return c.errorf("the jump table at %#x of %s %w", t.New, c.nameOf(user.home), c.errorf(format, args...))
}
