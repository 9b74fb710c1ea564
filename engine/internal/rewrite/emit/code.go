package emit

import (
	"cmp"
	"slices"
	"sort"
	"sync"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/program/cfg"
	"github.com/postlink/postlink/engine/internal/program/index"
	"github.com/postlink/postlink/engine/internal/unwind"
)

// Code is an assembled function.
type Code struct {
	Func      index.FuncID
	Fragments []Fragment
	// FirstCounter and FirstSite are the addresses of the words that the probes count in.
	FirstCounter, FirstSite uint32

	tables []table
	// labels, pads and entered are in the order of their old addresses.
	labels, pads, entered []moved
	forwarding            cfg.Forwarding
	// hostsRelay says that another function's relay stands in the old code.
	hostsRelay  bool
	relayUnwind *unwind.Description
	// copies lists the copied pieces in the order of their old addresses, once a site has been looked up.
	copies     []copied
	listCopies sync.Once
}

// Fragment is one run of a function's output code.
type Fragment struct {
	Code *Code
	// Addr is set by Place.
	Addr uint32
	// Align is the alignment that the code needs.
	Align uint32
	// Pieces count from the fragment's start until it is linked.
	Pieces []addrmap.Piece

	// lead stands before Addr.
	lead   []byte
	bytes  []byte
	fixups []fixup
	unwind unwind.Description
}

// Size returns the number of bytes from Addr on.
func (f *Fragment) Size() uint32 { return uint32(len(f.bytes)) }

// spot is a place in a function's output.
type spot struct {
	fragment int32
	offset   uint32
}

// outside is the fragment of a spot whose offset is an address in the input.
const outside = -1

type moved struct {
	old uint32
	new spot
}

type copied struct {
	moved
	size uint32
}

type table struct {
	index.Table
	addr  uint32
	cases []spot
}

// fixup is a field that waits for addresses. Its Site counts from the fragment's start.
type fixup struct {
	index.Ref
	kind fixupKind
}

type fixupKind uint8

const (
	toInput    fixupKind = iota // Target is an input address
	toFragment                  // Target is an offset in fragment Func
	toEntered                   // Target is an entered block of function Func
	toCounter                   // Target is an offset from FirstCounter
	toSite                      // Target is an offset from FirstSite
	toRecorder                  // Target is the kind of link
)

func (c *Code) addr(s spot) uint32 { return c.Fragments[s.fragment].Addr + s.offset }

func (c *Code) find(list []moved, old uint32) (uint32, bool) {
	i, ok := slices.BinarySearchFunc(list, old, func(m moved, old uint32) int { return cmp.Compare(m.old, old) })
	if !ok {
		return old, false
	}
	return c.addr(list[i].new), true
}

// copyOf returns where the input's byte at addr was copied to, or else addr. It is safe for concurrent use.
func (c *Code) copyOf(addr uint32) uint32 {
	c.listCopies.Do(func() {
		for i := range c.Fragments {
			for _, p := range c.Fragments[i].Pieces {
				if p.Kind == addrmap.Copy {
					c.copies = append(c.copies, copied{moved{p.Old, spot{int32(i), p.New}}, p.Size})
				}
			}
		}
		slices.SortFunc(c.copies, func(a, b copied) int { return cmp.Compare(a.old, b.old) })
	})
	i := sort.Search(len(c.copies), func(i int) bool { return c.copies[i].old > addr }) - 1
	if i < 0 || addr-c.copies[i].old >= c.copies[i].size {
		return addr
	}
	return c.addr(c.copies[i].new) + addr - c.copies[i].old
}
