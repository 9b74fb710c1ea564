package profile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/profile/nametable"
)

// sample is the content of testdata/v1.profile.
func sample() []Function {
	return []Function{
		{
			Name: "main", Hash: 0x1122334455667788, LooseHash: 9, Entries: 1,
			Blocks:   []Block{{0, 12, 1, 2, 1}, {16, 30, 3, 4, 1 << 40}, {46, 1, 5, 6, 1}, {0, 0, 0, 0, 7}},
			Edges:    []Edge{{0, 1, 1}, {1, 2, 1}, {1, 1, 1<<40 - 1}, {3, 0, 7}},
			Calls:    []Call{{1, 5, "step", 2, 300}},
			Accesses: []Access{{20, "table", 1, 64, 5}},
		},
		{Name: "step", Rank: 1, File: "a.c", FileRank: 1, Sampled: true, Lines: []Line{{0, 2, 0, 10}, {77, 1, 3, 4}}},
		{Name: "step", Rank: 2, File: "b.c", FileRank: 1, Entries: 300, Records: []Record{{Sample, 4, 0, "", 3}, {Branch, 9, 0, "puts", 8}}},
	}
}

func decode(t *testing.T, data []byte) []Function {
	t.Helper()
	p, err := Open(data)
	if err != nil {
		t.Fatal(err)
	}
	functions, err := p.Functions()
	if err != nil {
		t.Fatal(err)
	}
	return functions
}

func TestCommittedSample(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.profile")
	if err != nil {
		t.Fatal(err)
	}
	if got := decode(t, data); !reflect.DeepEqual(got, sample()) {
		t.Errorf("read %+v", got)
	}
	reversed := sample()
	slices.Reverse(reversed)
	if !bytes.Equal(Encode(reversed), data) {
		t.Error("the encoding changed, or depends on the functions' order")
	}
}

func TestLookups(t *testing.T) {
	p, err := Open(Encode(sample()))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]int{"main": 1, "step": 2, "puts": 0, "": 0, "zz": 0} {
		first, end := p.Ranked(name, 0)
		if name == "step" {
			first, _ = p.Ranked(name, 1)
			_, end = p.Ranked(name, 2)
		}
		_, contained := p.Names().Find(nametable.GUID(name))
		if end-first != want || contained != (want > 0) || want > 0 && p.Header(first).Name != name {
			t.Errorf("%q: functions %d to %d, contained %v", name, first, end, contained)
		}
	}
	if _, found := p.Names().Find(15822663052811949562); !found {
		t.Error("main's GUID is missing")
	}
	if !p.Bound(0) || p.Bound(1) {
		t.Error("only main is bound")
	}
}

func TestDamageIsCaught(t *testing.T) {
	data := Encode(sample())
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if _, err := Open(data); err == nil {
			t.Errorf("bit %d changed unnoticed", bit)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
	for size := range data {
		if _, err := Open(data[:size]); err == nil {
			t.Errorf("opened the first %d bytes", size)
		}
	}
}

func resealed(data []byte) []byte {
	if len(data) < checksumSize {
		return data
	}
	content := slices.Clone(data[:len(data)-checksumSize])
	return binary.LittleEndian.AppendUint64(content, xxh3.Hash(content))
}

func TestOtherHashesStillOpen(t *testing.T) {
	data := Encode(sample())
	data[len(magic)+4] = 99
	if p, err := Open(resealed(data)); err != nil || p.HashVersion() != 99 {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestMerge(t *testing.T) {
	first, second := sample(), sample()
	second[0].Edges = []Edge{{2, 0, 4}, {0, 1, 1}}
	second[2].Entries = math.MaxUint64 / 2
	second[1].Sampled = false
	edited := sample()[:1]
	edited[0].Blocks[1].Hash++

	got := Merge([]Weighted{{first, 1}, {edited, 1}, {second, 3}})
	want := sample()
	want[0].Entries, want[0].Calls[0].Count, want[0].Accesses[0].Count = 4, 1200, 20
	for i := range want[0].Blocks {
		want[0].Blocks[i].Count *= 4
	}
	want[0].Edges = []Edge{{0, 1, 4}, {1, 1, 1<<40 - 1}, {1, 2, 1}, {2, 0, 12}, {3, 0, 7}}
	want[1].Sampled, want[1].Lines[0].Count, want[1].Lines[1].Count = false, 40, 16
	want[2].Entries, want[2].Records[0].Count, want[2].Records[1].Count = math.MaxUint64, 12, 32
	want = slices.Insert(want, 1, edited[0])
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if !reflect.DeepEqual(first, sample()) {
		t.Error("Merge changed its input")
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(Encode(sample()))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Open(resealed(data))
		if err != nil {
			return
		}
		p.Ranked("step", 1)
		p.Names().Find(nametable.GUID("step"))
		if functions, err := p.Functions(); err == nil {
			decode(t, Encode(Merge([]Weighted{{functions, 2}})))
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	functions := make([]Function, 25000)
	for i := range functions {
		f := &functions[i]
		f.Name = fmt.Sprint("function", i)
		for j := range uint32(40) {
			f.Blocks = append(f.Blocks, Block{vaddr.Offset(20 * j), 20, j, j, uint64(j % 2 * 1000)})
			f.Edges = append(f.Edges, Edge{j, (j + 1) % 40, uint64(j % 2 * 1000)})
		}
	}
	data := Encode(functions)
	for b.Loop() {
		p, err := Open(data)
		if err == nil {
			_, err = p.Functions()
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
