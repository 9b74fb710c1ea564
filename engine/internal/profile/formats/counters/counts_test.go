package counters

import (
	"encoding/binary"
	"reflect"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile"
)

const sampleHashes = "\x01\x00\x00\x00\x02\x00\x00\x00"

// sampleGraph is a loop whose second block makes an indirect call. The back edge and the entry have counters.
const sampleGraph = "\x02" + "\x04" + sampleHashes + "\x08" + sampleHashes +
	"\x04" + "\x00\x0c" + "\x02\x06" + "\x03\x0a" + "\x04\x0f" +
	"\x01" + "\x01\x03\x00\x00"

// sampleDescription is of version 1. Its function "g" has no graph.
func sampleDescription() []byte {
	const hashes = sampleHashes + sampleHashes
	return slices.Concat([]byte{1, profile.HashVersion, 2},
		appendString([]byte("\x10\x01f\x00\x00\x00"+hashes+"\x02\x01"), sampleGraph),
		[]byte("\x20\x01g\x00\x00\x00"+hashes+"\x00\x00\x00"))
}

// gatedGraph is of version 2. A gate stands before the second of its three blocks, which loops, and calls indirectly. The first
// never branched to the third. The entry's gate, the loop's gate, the edge into the loop and the one out of it have counters.
const gatedGraph = "\x03" + "\x04" + sampleHashes + "\x08" + sampleHashes + "\x01" + sampleHashes +
	"\x07" + "\x00\x84\x01" + "\x00\x66" + "\x02\x24" + "\x00\x46" + "\x03\x4a" + "\x00\x8a\x01" + "\x06\xbf\x01" +
	"\x01" + "\x01\x03\x00\x00"

func gatedDescription() []byte {
	const hashes = sampleHashes + sampleHashes
	return slices.Concat([]byte{2, profile.HashVersion, 2},
		appendString([]byte("\x10\x01f\x00\x00\x00"+hashes+"\x04\x01"), gatedGraph),
		[]byte("\x20\x01g\x00\x00\x00"+hashes+"\x00\x00\x00"))
}

// gateWord is what a gate's counter holds after so many passes.
func gateWord(passes int64) uint64 {
	return uint64(passes/gatePeriod<<32 + passes%gatePeriod<<gateShift)
}

// countsOf reads a file with some counters, and one site that called g 30 times.
func countsOf(t *testing.T, description []byte, raced bool, words ...uint64) ([]profile.Function, error) {
	layout := Layout{Plain: ControlWords + len(words), Sites: 1}
	data := make([]byte, pageSize+layout.CountersSize())
	copy(data, layout.Header(digestOf(description)))
	if raced {
		data[pageSize+8*racedWord] = 1
	}
	for i, word := range append(words, 30, 0x20) {
		binary.LittleEndian.PutUint64(data[pageSize+8*(ControlWords+i):], word)
	}
	file, err := Parse(append(data, description...))
	if err != nil {
		t.Fatal(err)
	}
	return Counts(file, 1)
}

func TestDescriptionVersion1(t *testing.T) {
	const hash = 2<<32 | 1
	want := []profile.Function{{
		Name: "f", Hash: hash, LooseHash: hash, Entries: 5,
		Blocks: []profile.Block{{Size: 4, Hash: 1, LooseHash: 2, Count: 5}, {Offset: 4, Size: 8, Hash: 1, LooseHash: 2, Count: 30}},
		Edges:  []profile.Edge{{From: 0, To: 1, Count: 5}, {From: 1, To: 1, Count: 25}},
		Calls:  []profile.Call{{Block: 1, Offset: 3, Callee: "g", Count: 30}},
	}, {Name: "g", Hash: hash, LooseHash: hash, Entries: 30}}
	if got, err := countsOf(t, sampleDescription(), false, 25, 5); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func FuzzCounts(f *testing.F) {
	f.Add(sampleDescription(), false, uint64(25), uint64(5), uint64(0), uint64(0))
	f.Add(gatedDescription(), true, uint64(5), uint64(5), gateWord(5), gateWord(9000))
	f.Fuzz(func(t *testing.T, description []byte, raced bool, a, b, c, d uint64) {
		functions, _ := countsOf(t, description, raced, a, b, c, d)
		for _, function := range functions {
			for _, edge := range function.Edges {
				if int(max(edge.From, edge.To)) >= len(function.Blocks) || int64(edge.Count) < 0 {
					t.Fatalf("edge %+v among %d blocks", edge, len(function.Blocks))
				}
			}
		}
	})
}

func TestDescriptionVersion2(t *testing.T) {
	for name, c := range map[string]struct {
		raced               bool
		intoLoop, outOfLoop uint64
		entries, loop       int64
		blocks              []uint64
		edges               []uint64
	}{
		"one thread":                    {false, 5, 5, 5, 9000, []uint64{5, 9000, 5}, []uint64{0, 5, 8995, 5}},
		"a rare edge":                   {false, 999_000, 999_000, 1e6, 3e6, []uint64{1e6, 3e6, 1e6}, []uint64{1000, 999_000, 2_001_000, 999_000}},
		"lost updates":                  {true, 999_000, 999_000, 1e6, 3e6, []uint64{1e6, 3e6, 999_000}, []uint64{0, 999_000, 2_001_000, 999_000}},
		"too many to be lost":           {true, 900_000, 900_000, 1e6, 3e6, []uint64{1e6, 3e6, 1e6}, []uint64{100_000, 900_000, 2_100_000, 900_000}},
		"a turn that began in the loop": {true, 0, 1, 0, 4096, []uint64{0, 4096, 1}, []uint64{0, 0, 4095, 1}},
	} {
		got, err := countsOf(t, gatedDescription(), c.raced, c.intoLoop, c.outOfLoop, gateWord(c.entries), gateWord(c.loop))
		if err != nil {
			t.Fatal(err)
		}
		var blocks, edges []uint64
		for _, block := range got[0].Blocks {
			blocks = append(blocks, block.Count)
		}
		for _, edge := range got[0].Edges {
			edges = append(edges, edge.Count)
		}
		if !slices.Equal(blocks, c.blocks) || !slices.Equal(edges, c.edges) || got[0].Entries != uint64(c.entries) {
			t.Errorf("%s: %d entries, blocks %v, edges %v", name, got[0].Entries, blocks, edges)
		}
	}
}

func TestNoiseKeepsTheWayToWhatRan(t *testing.T) {
	// Block 1 is hot. It leads to block 2, whose counter shows that it ran, and to block 3, which has no such proof.
	flows := []flow{
		{from: 0, to: 1, flags: Counted, count: 1e6}, {from: 1, to: 2, count: 20, largest: 1e6},
		{from: 1, to: 3, count: 30, largest: 1e6}, {from: 2, to: 0, flags: Counted, count: 3},
	}
	if dropNoise(flows, 4); flows[1].count != 20 || flows[2].count != 0 {
		t.Errorf("got %+v", flows)
	}
}

func TestTheWriterMakesVersion2(t *testing.T) {
	const hash = 2<<32 | 1
	graph := AppendGraph(nil,
		[]profile.Block{{Size: 4, Hash: 1, LooseHash: 2}, {Size: 8, Hash: 1, LooseHash: 2}, {Size: 1, Hash: 1, LooseHash: 2}},
		[]Arc{
			{0, 2, IsEdge}, {0, 1, IsEdge | Counted | ToOutside}, {1, 1, IsEdge | ToOutside}, {1, 2, IsEdge | Counted},
			{-1, 0, Counted | IsGate}, {-1, 1, Counted | IsGate}, {2, -1, 0},
		},
		[]Call{{Block: 1, Offset: 3, Callee: -1, HasSite: true, Arc: -1}})
	got := StartDescription(nil, 2)
	got = AppendFunction(got, Function{Identity: &profile.Function{Name: "f", Hash: hash, LooseHash: hash}, Addr: 0x10, Counters: 4, Sites: 1, Graph: graph})
	got = AppendFunction(got, Function{Identity: &profile.Function{Name: "g", Hash: hash, LooseHash: hash}, Addr: 0x20})
	if want := gatedDescription(); !slices.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}
