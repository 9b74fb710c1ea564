package amd64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// Dispatch ties an indirect jump to a switch table that it goes through.
type Dispatch struct {
	// Jump is the jump's address, and Site that of a 32-bit field that names the table.
	Jump, Site vaddr.In
	Table      vaddr.In
	// EntrySize is 4 for offsets from the table, and 8 for addresses.
	EntrySize uint32
	// Bound is the number of entries that a check before the jump allows, or 0.
	Bound uint32
}

// Context is what the rest of the binary shows about a function. Instructions are named by their position in the listing.
type Context struct {
	// Cases returns the instructions that a switch table at addr leads to, or none for other data.
	// It stops after limit of them, unless that is 0.
	Cases func(addr vaddr.In, entrySize, limit uint32) []int
	// Labels are the instructions whose address is used as a value, and LabelSites the fields in code that take one.
	Labels     []int
	LabelSites []vaddr.In
	// StoredLabels returns the labels in the variable at addr. Unless whole is set, only its first word counts.
	StoredLabels func(addr vaddr.In, whole bool) []int
	// IsWritable reports whether the program may change the data at addr.
	IsWritable func(addr vaddr.In) bool
	// Absolute says that the program has a fixed address, so that a plain number may be an address.
	Absolute bool
}

// Jumps is what was proved about a function's indirect jumps.
type Jumps struct {
	// Dispatches has each jump with each of its tables, and each site of a table at least once.
	Dispatches []Dispatch
	// Computed says that a jump's target is neither a table's entry nor an unchanged pointer,
	// or that a table serves for more than jumping.
	Computed bool
	// LabelArithmetic says that a label's value may be used for more than to store it and jump to it.
	LabelArithmetic bool
}

// ProveJumps follows every value that an indirect jump may go to, from where it arises.
func (l *Listing) ProveJumps(c *Context) Jumps {
	p := &l.prover
	p.reset(l, c)
	if !p.findTables() {
		return p.result
	}
	p.findBlocks()
	known := p.result
	if len(c.Labels) == 0 {
		if p.prove(true); !p.result.Computed {
			return p.result
		}
	}
	p.result = known
	p.prove(false)
	return p.result
}

// NamesTable reports whether the function takes the address of a switch table of its own.
func (l *Listing) NamesTable(c *Context) bool {
	for i := range l.Insts {
		if addr, ok := l.leaTarget(i); ok && len(c.Cases(addr, 4, 1)) > 0 {
			return true
		}
		if m, _ := l.Insts[i].Memory(l.Code(i)); c.Absolute && m.indexesWords() && len(c.Cases(uint32(m.Disp), 8, 1)) > 0 {
			return true
		}
	}
	return false
}

// NamesOwnCode reports whether an immediate equals the address of one of the function's instructions, other than its first.
func (l *Listing) NamesOwnCode() bool {
	for i := range l.Insts {
		if inst := &l.Insts[i]; inst.ImmSize >= 4 && inst.Flow == Next {
			value := inst.Imm(l.Code(i))
			if position, _ := l.Find(uint32(value)); position > 0 && value>>32 == 0 {
				return true
			}
		}
	}
	return false
}

// leaTarget returns the address that instruction i loads, if it is a RIP-relative lea.
func (l *Listing) leaTarget(i int) (uint32, bool) {
	inst := &l.Insts[i]
	if !inst.RIPRelative() || !inst.isLea() || !inst.wide() {
		return 0, false
	}
	return inst.End() + uint32(inst.Disp(l.Code(i))), true
}

// lookBack bounds the searches through the instructions that lead to a jump.
const lookBack = 64

// writer returns the last instruction on the straight way to i that writes reg, or -1.
func (l *Listing) writer(i int, reg Reg) int {
	for stop := i - lookBack; i > stop && l.follows(i); {
		i--
		if flow := l.Insts[i].Flow; flow == Call || flow == IndirectCall {
			break
		}
		if l.Insts[i].Writes(l.Code(i)).Has(reg) {
			return i
		}
	}
	return -1
}

// jumpSource returns the instruction that produces the target of the indirect jump i, or -1.
func (l *Listing) jumpSource(i int) int {
	if l.Insts[i].mod() != 3 {
		return i
	}
	for reg, moved := l.Insts[i].rm(), true; moved; {
		if i = l.writer(i, reg); i < 0 {
			break
		}
		_, reg, moved = l.Insts[i].move()
	}
	return i
}

// addsLargeConstant matches a tail call of the large code model, to a 64-bit distance from the GOT.
func (l *Listing) addsLargeConstant(i int) bool {
	_, a, b, ok := l.Insts[i].sum(l.Code(i))
	return ok && slices.ContainsFunc([]Reg{a, b}, func(r Reg) bool {
		writer := l.writer(i, r)
		return writer >= 0 && l.Insts[writer].isMoveImmediate64()
	})
}

// absoluteDispatch matches a load from table(,index,8) behind an unsigned bounds check.
// Without the check, a bias may be folded into the address, which then is not the table's.
func (l *Listing) absoluteDispatch(jump, load int) (Dispatch, bool) {
	if load < 0 || load != jump && (load != jump-1 || !l.Insts[load].isLoad64()) {
		return Dispatch{}, false
	}
	inst := &l.Insts[load]
	m, _ := inst.Memory(l.Code(load))
	if !m.indexesWords() {
		return Dispatch{}, false
	}
	bound := l.indexBound(load, m.Index)
	return Dispatch{l.Insts[jump].Addr, inst.Addr + uint32(inst.DispOff), uint32(m.Disp), 8, bound}, bound > 0
}

// indexBound returns the number of values that `cmp $n; ja` lets through to instruction i, or 0.
func (l *Listing) indexBound(i int, index Reg) uint32 {
	const above Cond = 7
	writer, branch := l.writer(i, index), i-1
	for ; branch > i-lookBack && l.follows(branch+1) && l.Insts[branch].Flow == Next; branch-- {
	}
	if !l.follows(branch+1) || l.Insts[branch].Flow != CondJump || l.Insts[branch].Cond() != above {
		return 0
	}
	for compare := branch - 1; compare > i-lookBack && l.follows(compare+1); compare-- {
		inst := &l.Insts[compare]
		if limit, ok := inst.comparedLimit(l.Code(compare)); ok {
			direct := writer < compare && inst.mod() == 3 && inst.rm() == index
			if direct || writer > compare && l.Insts[writer].zeroExtends() {
				return limit + 1
			}
			break
		}
		if _, kills := inst.Flags(l.Code(compare)); kills != 0 || inst.Flow != Next {
			break
		}
	}
	return 0
}
