package sourcelines

import (
	"cmp"
	"slices"
	"sort"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile"
)

// Scope is a function, or one inlined call of it.
type Scope struct {
	// Name is as in the source. LinkageName is empty if it is the same, or if the compiler left it out.
	Name, LinkageName string
	// FirstLine is the line of the function's name, or 0 if the compiler left that out.
	FirstLine int64
	// Call is where the function was inlined. Its Scope is nil for a function's own code.
	Call Position
	// IsWrapper says that Go's compiler made the function, to adapt a call of another.
	IsWrapper bool

	// context is that of [profile.Line], and ranges are the virtual addresses that DWARF gives.
	context uint64
	ranges  [][2]uint64
}

// Symbol returns the name by which a compiler knows the function.
func (s *Scope) Symbol() string { return cmp.Or(s.LinkageName, s.Name) }

// Outermost returns the function whose code holds the scope.
func (s *Scope) Outermost() *Scope {
	for s.Call.Scope != nil {
		s = s.Call.Scope
	}
	return s
}

// Position is a place in the source.
type Position struct {
	// Scope is nil if DWARF has no entry for the function.
	Scope *Scope
	File  string
	// Line is 0 for code that belongs to no line.
	Line          int64
	Discriminator uint32
}

// Offset returns the line as LLVM's profiles number it: from the function's first, in 16 bits.
func (p Position) Offset() uint32 {
	if p.Scope == nil {
		return uint32(uint16(p.Line))
	}
	return uint32(uint16(p.Line - p.Scope.FirstLine))
}

// InProfile returns the key under which an imported profile counts the position.
func (p Position) InProfile() profile.Line {
	line := profile.Line{Line: p.Offset(), Discriminator: p.Discriminator}
	if p.Scope != nil {
		line.Context = p.Scope.context
	}
	return line
}

// Row gives the position of the code from an address up to the next row.
type Row struct {
	Position
	Addr vaddr.In
	// ByGNU says that GCC or its assembler wrote the row, whose discriminators are not LLVM's.
	ByGNU bool
}

// HasLine reports whether the row's code belongs to a line.
func (r Row) HasLine() bool { return r.Line != 0 }

// Table is in address order. Of several rows at one address, the last counts.
type Table []Row

// sort lets a sequence start where another ends.
func (t Table) sort() {
	slices.SortStableFunc(t, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(min(a.Line, 1), min(b.Line, 1)))
	})
}

func (t Table) firstFrom(addr vaddr.In) int {
	return sort.Search(len(t), func(i int) bool { return t[i].Addr >= addr })
}

// Within returns the rows that start in a range of code.
func (t Table) Within(start, end vaddr.In) Table { return t[t.firstFrom(start):t.firstFrom(end)] }

// At returns the row that covers an address, or one with no line.
func (t Table) At(addr vaddr.In) Row {
	if i := t.firstFrom(addr + 1); i > 0 {
		return t[i-1]
	}
	return Row{}
}

// SplitDiscriminator takes apart one of LLVM's discriminators. base tells apart the blocks of a line. factor is
// the number of the source's iterations that one pass through an unrolled or vectorized loop stands for.
func SplitDiscriminator(packed uint32) (base, factor uint32) {
	// Each number is the bit 1 for zero, or else a 0 followed by 6 bits, or by 13 if the sixth is set.
	next := func() (n uint32) {
		const long = 1 << 6
		switch {
		case packed&1 != 0:
			packed >>= 1
		case packed&long == 0:
			n, packed = packed>>1&0x1f, packed>>7
		default:
			n, packed = packed>>2&0xfe0|packed>>1&0x1f, packed>>14
		}
		return n
	}
	base = next()
	return base, max(next(), 1)
}
