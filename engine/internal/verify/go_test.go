package verify_test

import (
	"bytes"
	"encoding/binary"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine"
	"github.com/postlink/postlink/engine/internal/base/flat"
	"github.com/postlink/postlink/engine/internal/elffile"
)

func shuffledGo(t *testing.T, mode string, skipped ...string) *pair {
	return shuffledGoFiles(t, mode, []string{"testdata/sample.go"}, skipped)
}

// shuffledGoFiles builds the files, which flags of go build may precede.
func shuffledGoFiles(t *testing.T, mode string, files, skipped []string) *pair {
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if text, err := exec.Command("go", append([]string{"build", "-ldflags=-w", "-buildmode=" + mode, "-o", in}, files...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	must(engine.Optimize(t.Context(), engine.OptimizeOptions{Settings: engine.Settings{SkipFuncs: skipped}, Binary: in, Output: out, Shuffle: 1, Verify: true}))
	return load(t, in, out)
}

// module returns the words of the new module.
func (p *pair) module() []uint64 {
	return flat.Records[uint64](p.out.Section(".go.module.postlink").Data)
}

func (p *pair) firstModule() []uint64 { return flat.Records[uint64](p.out.Section(".go.module").Data) }

// goEntries returns the new pairs of an offset in the code and one in the records, from a function's on.
func (p *pair) goEntries(function string) [][2]uint32 {
	entries := flat.Records[[2]uint32](bytesAt(p.out, uint32(p.module()[16])))
	return entries[slices.IndexFunc(entries, func(e [2]uint32) bool { return e[0] == p.now(function)-uint32(p.module()[22]) }):]
}

// goRecord returns the words from a function's new record on.
func (p *pair) goRecord(function string) []uint32 {
	return flat.Records[uint32](bytesAt(p.out, uint32(p.module()[13])+p.goEntries(function)[0][1]))
}

// goTable returns the table that a word of a function's new record names.
func (p *pair) goTable(function string, word int) []byte {
	return bytesAt(p.out, uint32(p.module()[10])+p.goRecord(function)[word])
}

// undo gives the first changed word of the constants that now holds value its old content.
func (p *pair) undo(value uint32) {
	before, after := flat.Records[uint32](p.in.Section(".rodata").Data), flat.Records[uint32](p.out.Section(".rodata").Data)
	for i := range after {
		if after[i] == value && before[i] != value {
			after[i] = before[i]
			return
		}
	}
	p.Fatalf("no word has become %#x", value)
}

func TestGoFaults(t *testing.T) {
	fixed, pie := shuffledGo(t, "exe"), shuffledGo(t, "pie")
	const area = "main.(*square).area"
	for _, c := range []struct {
		name    string
		sample  *pair
		message string
		damage  func(p *pair)
	}{
		{"module not joined", fixed, `runtime is not told`, func(p *pair) { clear(p.out.Section(".go.module").Data[73*8:]) }},
		{"last module", fixed, `must point to`, func(p *pair) { put(p.out, p.old("runtime.lastmoduledatap"), p.old("runtime.firstmoduledata")) }},
		{"module with data", fixed, `more than tables of code`, func(p *pair) { p.module()[67] = 0 }},
		{"records of the first module", fixed, `module whose tables have changed`, func(p *pair) {
			p.firstModule()[14], p.firstModule()[15] = p.module()[14], p.module()[15]
		}},
		{"stale pointer to the tables", fixed, `does not lead into the new .gopclntab`, func(p *pair) { p.firstModule()[19] = p.in.Section(".gopclntab").Addr }},
		{"moved name", fixed, `module whose tables have changed`, func(p *pair) { bytesAt(p.out, uint32(p.firstModule()[1]))[9]++ }},
		{"moved stack map", fixed, `module whose tables have changed`, func(p *pair) { bytesAt(p.out, uint32(p.firstModule()[40]))[9]++ }},
		{"old function's record", fixed, `module whose tables have changed`, func(p *pair) { bytesAt(p.out, uint32(p.firstModule()[16]))[12] += 4 }},
		{"count for tools", fixed, `header of .gopclntab does not lead`, func(p *pair) { p.out.Section(".gopclntab").Data[8]-- }},
		{"cold part for tools", fixed, `another name or position in .gopclntab`, func(p *pair) {
			ftab := bytesAt(p.out, uint32(p.firstModule()[16]))
			last := flat.Records[[2]uint32](ftab)[flat.Records[uint64](p.out.Section(".gopclntab").Data)[1]-1]
			lines := flat.Records[uint32](ftab[last[1]:])[6]
			bytesAt(p.out, uint32(p.module()[10])+lines)[0] ^= 2
		}},
		{"marks for tools", fixed, `record that starts elsewhere`, func(p *pair) {
			ftab := flat.Records[[2]uint32](bytesAt(p.out, uint32(p.firstModule()[16])))
			marks := uint32(p.out.Section(".text.postlink.marks").Addr - p.module()[22])
			at := slices.IndexFunc(ftab, func(e [2]uint32) bool { return e[0] == marks })
			ftab[at][1] = ftab[at-1][1]
		}},
		{"bounds", fixed, `not between their module's bounds`, func(p *pair) { p.module()[21]-- }},
		{"bucket", fixed, `buckets don't lead to`, func(p *pair) { bytesAt(p.out, uint32(p.module()[19]))[24] += 40 }},
		{"entry", fixed, `would take for another function's`, func(p *pair) { p.goEntries("main.choose")[1][0] = p.goEntries("main.choose")[0][0] + 1 }},
		{"name", fixed, `"main.choose": has a Go record with another name`, func(p *pair) { p.goRecord("main.choose")[1]++ }},
		{"recovery", fixed, `"main.rescue": has a Go record .* place to recover at`, func(p *pair) { p.goRecord("main.rescue")[3]++ }},
		{"frame size", fixed, `"main.choose": has another value .* table 0`, func(p *pair) { p.goTable("main.choose", 4)[0] += 16 }},
		{"length of a run", fixed, `"main.choose": has another value .* table 2`, func(p *pair) { p.goTable("main.choose", 6)[1]++ }},
		{"unsafe points", fixed, `"main.choose": has another value .* table 3`, func(p *pair) { p.goRecord("main.choose")[11] = 0 }},
		{"stack map index", fixed, `"main.rescue": has another value .* table 4`, func(p *pair) { p.goTable("main.rescue", 12)[0] += 2 }},
		{"stack maps", fixed, `"main.rescue": has lost its Go funcdata 1`, func(p *pair) { r := p.goRecord("main.rescue"); r[11+r[7]+1] += 4 }},
		{"inline mark", fixed, `"main.rescue": has another inlined call 0`, func(p *pair) {
			r := p.goRecord("main.rescue")
			put(p.out, uint32(p.module()[40])+r[11+r[7]+3]+8, 0)
		}},
		{"assembly", fixed, `"main.choose": has moved, but is assembly`, func(p *pair) {
			start := p.goRecord("main.choose")[:3]
			record := binary.LittleEndian.AppendUint32(nil, p.old("main.choose")-uint32(p.module()[22]))
			for _, tables := range []*elffile.Section{p.in.Section(".gopclntab"), p.out.Section(".gopclntab")} {
				tables.Data[bytes.Index(tables.Data, append(record, flat.Bytes(start[1:])...))+41] = 4
			}
		}},
		{"function value left behind", fixed, `"main.choose".* must move together`, func(p *pair) {
			put(p.in, p.old("main.boxed"), p.old("main.choose"))
			put(p.out, p.old("main.boxed"), p.old("main.choose"))
		}},
		{"no room for a mock", fixed, `a patch of its entry would damage the next function`, func(p *pair) {
			// A function value is made to lead to a tiny function, which was packed tightly as only calls led to it.
			value, list := binary.LittleEndian.Uint32(bytesAt(p.in, p.old("main.chosen"))), p.claim.Fragments
			for i, f := range list[:len(list)-1] {
				pointer := binary.LittleEndian.AppendUint64(nil, uint64(f.Function))
				if f.Pieces[0].Old == f.Function && list[i+1].Start-f.Start < 16 && bytes.Count(p.in.Data, pointer) == 1 { // its symbol
					put(p.in, value, uint32(f.Function))
					put(p.out, value, uint32(f.Start))
					return
				}
			}
		}},
		{"interface table left behind", fixed, `area", but .* must move together`, func(p *pair) { p.undo(p.now(area)) }},
		{"method left behind", fixed, `area", but .* must move together`, func(p *pair) { p.undo(p.now(area) - uint32(p.module()[22])) }},
		{"case", fixed, `in ".rodata": refers to .* in the new "main.choose", but in the input to`, func(p *pair) {
			before := flat.Records[uint64](p.in.Section(".rodata").Data)
			at := slices.IndexFunc(before, func(w uint64) bool { return w-uint64(p.old("main.choose"))-1 < p.symbol(p.in, "main.choose").Size })
			after := flat.Records[uint64](p.out.Section(".rodata").Data)
			after[at] = after[at+1]
		}},
		{"lost relocation", pie, `must point to`, func(p *pair) { added := p.addedRelocations(); added[0].Addr += 8 }},
		{"wrong addend", pie, `must point to`, func(p *pair) { added := p.addedRelocations(); added[len(added)-1].Addend++ }},
		{"old relocation", pie, `DT_RELA no longer leads`, func(p *pair) { p.out.Section(".rela").Data[16]++ }},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := c.sample.clone(t)
			c.damage(p)
			if err := p.check(); err == nil || !regexp.MustCompile(c.message).MatchString(err.Error()) {
				t.Errorf("got %v, want %s", err, c.message)
			}
		})
	}
}

func (p *pair) addedRelocations() []elffile.Relocation {
	return flat.Records[elffile.Relocation](p.out.Section(".rela").Data[p.in.Section(".rela").Size:])
}
