package index

import (
	"cmp"
	"debug/elf"
	"fmt"
	"math/bits"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/base/parallel"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// Name is a defined symbol. Names is sorted by Hash, then by address.
type Name struct {
	// Hash is the XXH3 of the symbol's name.
	Hash uint64
	Addr vaddr.In
	// Symbol is its position in the symbol table, and File that of its FILE symbol, or 0.
	Symbol, File uint32
	// Local symbols can share a name, so profiles number them in address order, as BOLT does. Rank is the N of
	// "name/N", and FileRank that of "name/file/N". Each is 0 if the symbol has no such spelling.
	Rank, FileRank uint32
	_              uint32
}

// NoName is the Name of unnamed code.
const NoName = ^uint32(0)

// fileSymbols is the sorted vector of the positions of the FILE symbols.
type fileSymbols []uint32

// before returns the FILE symbol that the symbol stands under, or 0.
func (files fileSymbols) before(symbol uint32) uint32 {
	if i, _ := slices.BinarySearch(files, symbol); i > 0 {
		return files[i-1]
	}
	return 0
}

func buildNames(file *elffile.File, workers parallel.Workers) []Name {
	table := &file.Symbols
	var files fileSymbols
	symbols := make([]uint32, 0, len(table.List))
	for i := range table.List {
		if sym := &table.List[i]; sym.Type() == elf.STT_FILE {
			files = append(files, uint32(i))
		} else if sym.Type() != elf.STT_SECTION && sym.Name != 0 && file.Home(sym) != nil && !table.IsMapping(uint32(i)) {
			symbols = append(symbols, uint32(i))
		}
	}
	hashes := make([]uint64, len(symbols))
	workers.Each(len(symbols), func(_, i int) { hashes[i] = xxh3.HashString(table.Name(symbols[i])) })

	// A counting sort on the top bits leaves buckets that fit in the cache, which are finished in parallel.
	var ends [1<<bucketHashBits + 1]int
	for _, hash := range hashes {
		ends[hash>>(64-bucketHashBits)+1]++
	}
	for i := range 1 << bucketHashBits {
		ends[i+1] += ends[i]
	}
	names, next := make([]Name, len(symbols)), ends
	for i, symbol := range symbols {
		bucket, sym := hashes[i]>>(64-bucketHashBits), &table.List[symbol]
		names[next[bucket]] = Name{Hash: hashes[i], Addr: file.Address(sym.Value), Symbol: symbol}
		if sym.IsLocal() {
			n := &names[next[bucket]]
			n.File, n.Rank = files.before(symbol), 1
			if table.HasName(n.File) {
				n.FileRank = 1
			}
		}
		next[bucket]++
	}
	sorters := make([]nameSorter, workers.Count())
	workers.Each(1<<bucketHashBits, func(worker, i int) {
		sorters[worker].sort(names[ends[i]:ends[i+1]])
		rankNames(names[ends[i]:ends[i+1]], table)
	})
	return names
}

const bucketHashBits = 8

// nameSorter holds the memory for sorting one bucket after another.
type nameSorter struct {
	names []Name
	next  []uint32
}

// sort orders a bucket by a second counting sort on the next bits of the hash. After that, almost only symbols of the
// same name are left to compare.
func (s *nameSorter) sort(bucket []Name) {
	width := bits.Len(uint(len(bucket)))
	slot := func(n *Name) uint64 { return n.Hash << bucketHashBits >> (64 - width) }
	s.names, s.next = append(s.names[:0], bucket...), flat.Cleared(s.next, 1<<width+1)
	for i := range bucket {
		s.next[slot(&bucket[i])+1]++
	}
	for i := range 1 << width {
		s.next[i+1] += s.next[i]
	}
	for i := range s.names {
		next := &s.next[slot(&s.names[i])]
		bucket[*next] = s.names[i]
		*next++
	}
	start := uint32(0)
	for _, end := range s.next {
		if end > start+1 {
			slices.SortFunc(bucket[start:end], compareNames)
		}
		start = end
	}
}

func compareNames(a, b Name) int {
	if a.Hash != b.Hash {
		return cmp.Compare(a.Hash, b.Hash)
	}
	return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Symbol, b.Symbol))
}

// rankNames numbers the locals that share a name in address order.
func rankNames(bucket []Name, table *elffile.SymbolTable) {
	for len(bucket) > 0 {
		sameName := bucket[:sameHash(bucket)]
		bucket = bucket[len(sameName):]
		if len(sameName) == 1 {
			continue
		}
		rank, perFile := uint32(0), map[string]uint32{}
		for i := range sameName {
			name := &sameName[i]
			if name.Rank != 0 {
				rank++
				name.Rank = rank
			}
			if name.FileRank != 0 {
				file := table.Name(name.File)
				perFile[file]++
				name.FileRank = perFile[file]
			}
		}
	}
}

// sameHash returns the number of names at the front that have one hash.
func sameHash(names []Name) int {
	known := 1
	for known < len(names) && names[known].Hash == names[0].Hash {
		known *= 2
	}
	rest := names[known/2 : min(known, len(names))]
	return known/2 + sort.Search(len(rest), func(i int) bool { return rest[i].Hash != names[0].Hash })
}

// Named returns the symbols with the name, in address order.
func (x *Index) Named(name string) []Name {
	hash := xxh3.HashString(name)
	rest := x.Names[sort.Search(len(x.Names), func(i int) bool { return x.Names[i].Hash >= hash }):]
	if len(rest) == 0 || rest[0].Hash != hash || x.Text(&rest[0]) != name {
		return nil
	}
	return rest[:sameHash(rest)]
}

// Ranked returns the global with the name if rank is 0, and otherwise "name/rank". It returns nil for none.
func (x *Index) Ranked(name string, rank uint32) *Name {
	// The locals are numbered in order, so this one is no earlier than its rank says.
	named := x.Named(name)
	return firstName(named[min(int(max(rank, 1)-1), len(named)):], func(n *Name) bool { return n.Rank == rank })
}

// Lookup returns the symbol spelled "name", "name/N" or "name/file/N", or nil.
func (x *Index) Lookup(spelling string) *Name {
	if global := x.Ranked(spelling, 0); global != nil {
		return global
	}
	slash := strings.LastIndexByte(spelling, '/')
	rank, err := strconv.ParseUint(spelling[slash+1:], 10, 32)
	if slash < 0 || err != nil || rank == 0 {
		return nil
	}
	spelling = spelling[:slash]
	found := x.Ranked(spelling, uint32(rank))
	// Names and files may both hold slashes, so any of them may be the divider.
	for i := 0; found == nil && i < len(spelling); i++ {
		if spelling[i] == '/' {
			found = firstName(x.Named(spelling[:i]), func(n *Name) bool {
				return n.FileRank == uint32(rank) && x.FileOf(n) == spelling[i+1:]
			})
		}
	}
	return found
}

func firstName(names []Name, match func(*Name) bool) *Name {
	for i := range names {
		if match(&names[i]) {
			return &names[i]
		}
	}
	return nil
}

// Text returns the symbol's name as the symbol table has it.
func (x *Index) Text(n *Name) string { return x.File.Symbols.Name(n.Symbol) }

// FileOf returns the source file of a local symbol, or "".
func (x *Index) FileOf(n *Name) string { return x.File.Symbols.Name(n.File) }

// NameOf returns the main symbol of a range, or nil for unnamed code.
func (x *Index) NameOf(id FuncID) *Name {
	if x.Funcs[id].Name == NoName {
		return nil
	}
	return &x.Names[x.Funcs[id].Name]
}

// Spell returns a name for the range that no other has: "name" or "name/N". The string is a copy, so it can be used
// after the file is unmapped.
func (x *Index) Spell(id FuncID) string {
	if n := x.NameOf(id); n != nil {
		return x.SpellName(n)
	}
	return fmt.Sprintf("%#x", vaddr.Virtual(x.File.Base, x.Funcs[id].Addr))
}

// SpellName is Spell for any symbol.
func (x *Index) SpellName(n *Name) string {
	if n.Rank == 0 {
		return strings.Clone(x.Text(n))
	}
	return fmt.Sprintf("%s/%d", x.Text(n), n.Rank)
}
