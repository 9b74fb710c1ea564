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

func countsOf(t *testing.T, description []byte, backEdge, entry uint64) ([]profile.Function, error) {
	layout := Layout{Plain: 2, Sites: 1, Description: description}
	data := make([]byte, pageSize+layout.CountersSize())
	copy(data, layout.Header())
	for i, word := range []uint64{backEdge, entry, 30, 0x20} {
		binary.LittleEndian.PutUint64(data[pageSize+8*i:], word)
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
	if got, err := countsOf(t, sampleDescription(), 25, 5); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func FuzzCounts(f *testing.F) {
	f.Add(sampleDescription(), uint64(25), uint64(5))
	f.Fuzz(func(t *testing.T, description []byte, backEdge, entry uint64) {
		functions, _ := countsOf(t, description, backEdge, entry)
		for _, function := range functions {
			for _, edge := range function.Edges {
				if int(max(edge.From, edge.To)) >= len(function.Blocks) || int64(edge.Count) < 0 {
					t.Fatalf("edge %+v among %d blocks", edge, len(function.Blocks))
				}
			}
		}
	})
}

func TestTheWriterMakesVersion1(t *testing.T) {
	const hash = 2<<32 | 1
	graph := AppendGraph(nil,
		[]profile.Block{{Size: 4, Hash: 1, LooseHash: 2}, {Size: 8, Hash: 1, LooseHash: 2}},
		[]Arc{{From: 0, To: 1, Flags: IsEdge}, {From: 1, To: -1}},
		[]Call{{Block: 1, Offset: 3, Callee: -1, HasSite: true, Arc: -1}})
	got := StartDescription(nil, 2)
	got = AppendFunction(got, Function{Identity: &profile.Function{Name: "f", Hash: hash, LooseHash: hash}, Addr: 0x10, Counters: 2, Sites: 1, Graph: graph})
	got = AppendFunction(got, Function{Identity: &profile.Function{Name: "g", Hash: hash, LooseHash: hash}, Addr: 0x20})
	if want := sampleDescription(); !slices.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}
