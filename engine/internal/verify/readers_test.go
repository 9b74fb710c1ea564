package verify

import (
	"slices"
	"testing"
)

// frameSection returns a section with the usual CIE, and an FDE of 256 bytes from 0x1000 on.
func frameSection(program string) []byte {
	const common = "\x14\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x03\x0c\x07\x08\x90\x01\x00\x00"
	body := "\x1c\x00\x00\x00\x00\x10\x00\x00\x00\x01\x00\x00\x00" + program
	return []byte(common + string([]byte{byte(len(body)), 0, 0, 0}) + body)
}

func framesOf(section []byte) ([]frameEntry, error) {
	all, err := listRecords(section, 0x2000)
	if err != nil {
		return nil, err
	}
	return all.readFrames()
}

func TestRowsAreComparedByMeaning(t *testing.T) {
	var in interpreter
	lastState := func(program string) state {
		frames, err := framesOf(frameSection(program))
		if err != nil {
			t.Fatal(err)
		}
		rows, ok := in.appendRows(nil, &frames[0])
		if !ok {
			t.Fatalf("can't run %q", program)
		}
		return rows[len(rows)-1].state
	}
	// The programs in one group end alike, and unlike those of any other.
	groups := [][]string{
		{"", "\x0a\x41\x0e\x10\x83\x02\x41\x0b", "\x83\x02\xc3", "\x90\x03\xd0", "\x91\x02\x06\x11"},
		{"\x0e\x10", "\x0c\x07\x10", "\x13\x7e", "\x12\x07\x7e"},
		{"\x0d\x06", "\x0c\x06\x08"},
		{"\x83\x02", "\x05\x03\x02", "\x11\x03\x02"},
		{"\x11\x03\x7e", "\x2f\x03\x02"},
		{"\x14\x03\x02", "\x15\x03\x02"},
		{"\x91\x02\x92\x03", "\x92\x03\x91\x02"},
		{"\x91\x03\x92\x02"},
		{"\x2e\x10", "\x0a\x2e\x10\x0b"},
		{"\x0f\x02\x76\x78", "\x0e\x20\x0f\x02\x76\x78"},
		{"\x0f\x02\x76\x70"},
		{"\x10\x03\x02\x76\x78"},
		{"\x16\x03\x02\x76\x78"},
		{"\x07\x03"},
		{"\x08\x03"},
		{"\x09\x03\x01"},
	}
	for i, group := range groups {
		for _, program := range group {
			for j, other := range groups {
				if same := lastState(program) == lastState(other[0]); same != (i == j) {
					t.Errorf("%q and %q: same is %v", program, other[0], same)
				}
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frameSection("\x41\x0e\x10\x86\x02\x0a\x43\x0d\x06\x91\x02\x02\x20\x0b\x16\x03\x06\xf1\x1b\x01\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		frames, err := framesOf(data)
		if err != nil {
			return
		}
		var in interpreter
		for i := range frames {
			e := &frames[i]
			if !sameProgram(e.program(), e.program(), e.common) {
				t.Error("a program differs from itself")
			}
			for r := e.program(); surelyHoldsNoAddress(e.cfi) && len(r.data) > 0; {
				if op := readDirective(&r, e.common).op; op == cfaSetLocation || op == cfaValueExpression {
					t.Error("an address was overlooked")
				}
			}
			if rows, ok := in.appendRows(nil, e); ok && (len(rows) == 0 || rows[0].pc != e.begin) {
				t.Error("the rows don't start with the FDE")
			}
		}
	})
}

// sampleTable has one call site, whose actions are a catch and an exception specification.
const sampleTable = "\xff\x03\x12\x01\x04\x04\x05\x20\x01" + "\x01\x01\x7f\x00" + "\x22\x00\x00\x00\x11\x00\x00\x00" + "\x02\x00"

func readSample(data []byte) (sites []callSite, steps []catchStep, ok bool) {
	const addr = 0x2000
	table, sites, ok := readExceptionTable(nil, cursor{data: data, addr: addr}, &frameEntry{begin: 0x1000, size: 0x100})
	if !ok || len(sites) == 0 {
		return nil, nil, false
	}
	steps, ok = table.appendCatches(nil, func(at uint64) cursor { return cursor{data: data[min(uint64(len(data)), at-addr):], addr: at} }, 0x1000, sites[0].action)
	return sites, steps, ok
}

func TestExceptionTable(t *testing.T) {
	sites, steps, ok := readSample([]byte(sampleTable))
	wantSteps := []catchStep{{1, pointer{addr: 0x11}}, {filter: -1}, {2, pointer{addr: 0x22}}, {}}
	if !ok || !slices.Equal(sites, []callSite{{0x1004, 0x1009, 0x1020, 1}}) || !slices.Equal(steps, wantSteps) {
		t.Errorf("got %v, %v, %v", sites, steps, ok)
	}
}

func FuzzExceptionTable(f *testing.F) {
	f.Add([]byte(sampleTable))
	f.Fuzz(func(t *testing.T, data []byte) {
		sites, _, _ := readSample(data)
		reached := uint64(0x1000)
		for _, site := range sites {
			if site.begin < reached || site.limit <= site.begin || site.limit > 0x1100 {
				t.Errorf("bad call site %x", site)
			}
			reached = site.limit
		}
	})
}

func FuzzSFrame(f *testing.F) {
	const counts = "\x01\x00\x00\x00\x01\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x10\x00\x00\x00"
	f.Add([]byte("\xe2\xde\x03\x05\x03\x00\xf8\x00" + counts + "\x00\x10\x00\x00\x00\x00\x00\x00\x20\x00\x00\x00\x00\x00\x00\x00" + "\x01\x00\x00\x00\x00\x00\x03\x08"))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, ok := readSFrame(data, 0x2000, amd64Conventions.sframeABI)
		for i := 0; ok && i < len(table.entries); i++ {
			if _, size := ruleAt(table.entries[i:i+1], table.entries[i].begin); size == 0 {
				t.Error("a rule holds for no byte")
			}
		}
	})
}
