package dwarf_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/addrmap"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// keptInstructions returns those of moved functions that have no new place, and so still run in the old one.
func (r rewritten) keptInstructions(t testing.TB) (kept []vaddr.In) {
	moved := map[vaddr.In]bool{}
	for _, f := range r.moves.Fragments {
		for _, p := range f.Pieces {
			for offset := range p.OldSize {
				moved[vaddr.Add(p.Old, offset)] = true
			}
		}
	}
	instruction, padding := regexp.MustCompile(`(?m)^ *([0-9a-f]+):\t(.*)`), regexp.MustCompile(`nop|int3|udf|xchg +%ax,%ax`)
	for function := range strings.SplitSeq(r.run(t, "", "objdump -d -j .text --no-show-raw-insn app"), "\n\n") {
		hasMoved := false
		for _, match := range instruction.FindAllStringSubmatch(function, -1) {
			addr, _ := strconv.ParseUint(match[1], 16, 32)
			if hasMoved = hasMoved || moved[vaddr.In(addr)]; hasMoved && !moved[vaddr.In(addr)] && !padding.MatchString(match[2]) {
				kept = append(kept, vaddr.In(addr))
			}
		}
	}
	return kept
}

// addresses returns the old and the new address of each byte that was copied or kept, and of each jump.
// With inlined, it returns those of the bytes that replace calls, each with the first byte of its call.
func (r rewritten) addresses(inlined bool) (before []vaddr.In, after []vaddr.Out) {
	var pieces []addrmap.Piece
	for _, f := range r.moves.Fragments {
		pieces = append(pieces, f.Pieces...)
	}
	for _, kept := range r.kept {
		pieces = append(pieces, addrmap.Piece{Old: kept, New: vaddr.Unmoved(kept), OldSize: 1, Size: 1})
	}
	pieces = slices.DeleteFunc(pieces, func(p addrmap.Piece) bool {
		return p.Kind == addrmap.Added || inlined != (p.Kind == addrmap.Inlined || p.Kind == addrmap.InlinedCold)
	})
	slices.SortFunc(pieces, func(a, b addrmap.Piece) int { return cmp.Compare(a.Old, b.Old) })
	for i, p := range pieces {
		count := p.Size
		if p.Kind == addrmap.Branch || r.traits&large != 0 {
			count = min(count, 1)
		}
		for offset := range count {
			if r.traits&large == 0 || i%8 == 0 || inlined {
				old := p.Old
				if !inlined {
					old = vaddr.Add(old, offset)
				}
				before, after = append(before, old), append(after, vaddr.Add(p.New, offset))
			}
		}
	}
	return before, after
}

func hexLines[P vaddr.Place](addresses []P) string {
	var text strings.Builder
	for _, addr := range addresses {
		fmt.Fprintf(&text, "%#x\n", addr)
	}
	return text.String()
}

func (r rewritten) compareSymbolizers(t *testing.T) {
	tools := []string{"llvm-symbolizer --functions=short --addresses --obj="}
	if r.traits&noLLVM != 0 {
		tools = nil
	}
	if r.traits&(split|noBinutils) == 0 {
		tools = append(tools, "addr2line -afi -e ")
	}
	if r.traits&(split|noElfutils) == 0 {
		tools = append(tools, "eu-addr2line -afi -e ")
	}
	// Where the outermost name comes from a symbol, it is that of a part. gcc's own parts are joined and split anew.
	part := regexp.MustCompile(`\.cold| \(\.cold\)`)
	// Without a line, tools fall back on the file symbol, which has no folder.
	unknown := regexp.MustCompile(`(?m)\?\?|:\?|^[\w.]+:0:0$`)
	before, after := r.addresses(false)
	calls, copies := r.addresses(true)
	for _, tool := range tools {
		ask := func(binary string, addresses string) []string {
			count := strings.Count(addresses, "\n")
			if strings.HasPrefix(tool, "addr2line") {
				// Its first answer for an inlined call has the name of the symbol.
				addresses += addresses
			}
			answers := regexp.MustCompile(`(?m)^0x[0-9a-f]+\n`).Split(part.ReplaceAllString(r.run(t, addresses, tool+binary+" || test $? = 1"), ""), -1)
			return answers[len(answers)-count:]
		}
		want, got := ask("app", hexLines(before)), ask("out", hexLines(after))
		described := 0
		for i := range before {
			if unknown.MatchString(want[i]) {
				continue
			}
			if described++; got[i] != want[i] {
				t.Fatalf("%s: at %#x it said\n%sand at %#x\n%s", tool, before[i], want[i], after[i], got[i])
			}
		}
		if described < len(before)/2 {
			t.Errorf("%s describes only %d of %d addresses", tool, described, len(before))
		}
		// In an inlined copy, the frames of the call are below those of some instruction of the callee.
		atCalls, inCopies, withCallee := ask("app", hexLines(calls)), ask("out", hexLines(copies)), 0
		for i := range calls {
			callee, ok := strings.CutSuffix(inCopies[i], atCalls[i])
			isCallee := func(frames string) bool { return strings.TrimSpace(frames) == strings.TrimSpace(callee) }
			if strings.Count(inCopies[i], "\n") > strings.Count(atCalls[i], "\n") {
				withCallee++
			}
			// The other tools spell a frame differently if it is not the innermost.
			if !strings.HasPrefix(tool, "llvm") || unknown.MatchString(atCalls[i]) || unknown.MatchString(callee) {
				continue
			}
			if !ok || callee != "" && r.traits&large == 0 && !slices.ContainsFunc(want, isCallee) {
				t.Fatalf("%s: for the call at %#x it said\n%sand for the copy at %#x\n%s", tool, calls[i], atCalls[i], copies[i], inCopies[i])
			}
		}
		if withCallee == 0 && r.traits&large == 0 && !strings.Contains(r.command, "-O0") {
			t.Errorf("%s shows no inlined copy", tool)
		}
	}
}

// These are where gdb and QEMU have a position-independent program loaded.
const gdbLoadBias, qemuLoadBias = 0x5555_5555_4000, 0x55_0000_0000

// compareSessions stops gdb at functions, inlined or not, and at lines. The stops, frames and arguments must be the same.
func (r rewritten) compareSessions(t *testing.T) {
	source, places := "app.cc", []string{"observe", "classify", "guarded", "apply", "twice", "fold"}
	if strings.HasPrefix(r.name, "rustc") {
		source, places = "app.rs", places[:2]
	}
	text, err := os.ReadFile(filepath.Join(r.dir, source))
	if err != nil {
		t.Fatal(err)
	}
	for i, line := range strings.Split(string(text), "\n") {
		// In GCC's code for AArch64, gdb overlooks the loop's first statement even in the input, as its row continues the one before.
		isOverlooked := r.traits&arm64 != 0 && strings.HasPrefix(r.name, "gcc") && strings.Contains(line, "for (int round")
		if strings.HasSuffix(line, "// break") && !isOverlooked {
			places = append(places, fmt.Sprintf("%s:%d", source, i+1))
		}
	}
	script := "set print entry-values no\nset print frame-info location-and-address\n"
	for _, place := range places {
		script += fmt.Sprintf("break %s\ncommands\nsilent\necho #at %s\\n\nbacktrace 6\ncontinue\nend\n", place, place)
	}
	if err := os.WriteFile(filepath.Join(r.dir, "script"), []byte(script+"run\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	// Addresses differ, also where a compiler's wrong location shows one as a number.
	address := regexp.MustCompile(`0x[0-9a-f]+( in )?|\d{9,}`)
	// In an old body, gdb can't tell which function the caller meant, and so finds no argument's value at the entry.
	// It may also take the symbol of an old body for the target of a call from another unit.
	framePC, lostValue := regexp.MustCompile(`^#\d+ +0x[0-9a-f]+`), regexp.QuoteMeta("<optimized out>")
	isOld := func(line string) bool {
		_, digits, _ := strings.Cut(framePC.FindString(line), "0x")
		pc, _ := strconv.ParseUint(digits, 16, 64)
		if pc >= gdbLoadBias {
			pc -= gdbLoadBias
		} else if pc >= qemuLoadBias {
			pc -= qemuLoadBias
		}
		return pc < uint64(r.moves.Fragments[0].Start)
	}
	// A session is what gdb showed at each stop, and a pattern for that.
	session := func(binary string) (stops, patterns []string) {
		pastMain := false
		for line := range strings.Lines(r.run(t, "", "gdb -batch -nx -x script "+binary)) {
			if strings.HasPrefix(line, "#at") {
				stops, patterns, pastMain = append(stops, line), append(patterns, regexp.QuoteMeta(line)), false
			} else if last := len(stops) - 1; line[0] == '#' && !pastMain {
				// In an inlined copy gdb skips no prologue, and names a file of another unit with its folder.
				if strings.HasPrefix(line, "#0 ") && !strings.Contains(stops[last], ":") {
					line = line[:strings.LastIndexByte(line, ':')+1] + "\n"
				}
				frame := address.ReplaceAllString(strings.ReplaceAll(line, r.dir+"/", ""), "")
				pattern := regexp.QuoteMeta(frame)
				if isOld(line) || len(r.kept) > 0 && !strings.HasPrefix(line, "#0 ") && strings.Contains(line, "other.cc") {
					pattern = strings.ReplaceAll(pattern, lostValue, ".*")
				}
				stops[last], patterns[last], pastMain = stops[last]+frame, patterns[last]+pattern, strings.Contains(line, "main ()")
			}
		}
		return stops, patterns
	}
	reference := "app"
	if r.traits&unsplitReference != 0 {
		reference = "unsplit"
	}
	want, _ := session(reference)
	got, patterns := session("out")
	if !slices.ContainsFunc(want, func(line string) bool { return strings.Contains(line, "classify (kind=2") }) {
		t.Errorf("gdb shows no arguments in the input:\n%s", want)
	}
	for i := range max(len(want), len(got)) {
		if i >= min(len(want), len(got)) || !regexp.MustCompile("^"+patterns[i]+"$").MatchString(want[i]) {
			t.Fatalf("gdb showed\n%s\nand then\n%s", want[i:min(i+2, len(want))], got[i:min(i+2, len(got))])
		}
	}
}

// described maps each address to the variables whose lists hold it, each with its location.
func (r rewritten) described(t *testing.T, binary string) map[uint64][]string {
	location := regexp.MustCompile(`(?m)\[0x([0-9a-f]+), +0x([0-9a-f]+)\): (.*?)\)*$`)
	name := regexp.MustCompile(`DW_AT_(?:name|abstract_origin)\t.*(".*")`)
	// A pointer to a function changes with it, and so do the offsets of entries and the indexes of addresses.
	unstable := regexp.MustCompile(`(DW_OP_addrx? |\()0x[0-9a-f]+|<decoding error>.*|implicit_pointer.*`)
	found := map[uint64][]string{}
	for entry := range strings.SplitSeq(r.run(t, "", "llvm-dwarfdump --debug-info "+binary), "\n\n") {
		label := name.ReplaceAllString(name.FindString(entry), "$1 ")
		for _, match := range location.FindAllStringSubmatch(entry, -1) {
			start, _ := strconv.ParseUint(match[1], 16, 32)
			end, _ := strconv.ParseUint(match[2], 16, 32)
			for addr := start; addr < end; addr++ {
				found[addr] = append(found[addr], label+unstable.ReplaceAllString(match[3], "$1"))
			}
		}
	}
	return found
}

func (r rewritten) compareLocations(t *testing.T) {
	want, got := r.described(t, "app"), r.described(t, "out")
	if len(want) == 0 && !strings.Contains(r.command, "-O0") {
		t.Error("the input has no location lists")
	}
	before, after := r.addresses(false)
	for i := range before {
		old, moved := vaddr.Virtual(0, before[i]), vaddr.Virtual(0, after[i])
		if !slices.Equal(want[old], got[moved]) {
			t.Fatalf("at %#x variables were\n%q\nand at %#x they are\n%q", before[i], want[old], after[i], got[moved])
		}
	}
}

// compareComplaints runs the tools that check or process DWARF. None may say of the output what it did not say of the input.
func (r rewritten) compareComplaints(t *testing.T) {
	tools := []string{"cp $1 copy && dwz copy", `cp $1 copy && debugedit -b "$PWD" -d /usr/src/debug -l /dev/null copy`}
	if r.traits&large == 0 {
		tools = append(tools, "readelf --debug-dump $1 >/dev/null", "eu-readelf --debug-dump $1 >/dev/null")
	}
	if r.traits&(large|noGDB) == 0 {
		// gdb says that of any call that is inlined into an inlined call.
		tools = append(tools, "gdb -batch -nx -readnow -iex 'set complaints 1000' $1 2>&1 | sed '/abstract origin .* have different parents/d'")
	}
	if strings.HasPrefix(r.name, "clang") {
		tools = append(tools, "llvm-dwarfdump --verify $1 | grep -E '^(error|warning)'")
	}
	particular := regexp.MustCompile(`0x\w+|\b[0-9a-f]*[0-9][0-9a-f]*\b|\bapp\b|\bout\b|\.out`)
	for _, tool := range tools {
		complaints := func(binary string) []string {
			text := r.run(t, "", fmt.Sprintf("set -- %s; { %s; } 2>&1 || echo failure", binary, tool))
			return strings.Split(particular.ReplaceAllString(text, ""), "\n")
		}
		old := complaints("app")
		// Once readelf has lost its way in the lists, what it says depends on the bytes that it misreads.
		if strings.HasPrefix(tool, "readelf") && len(old) > 1 && r.traits&(split|noBinutils) != 0 {
			continue
		}
		for _, line := range complaints("out") {
			if !slices.Contains(old, line) {
				t.Errorf("%s: %s", tool, line)
				old = append(old, line)
			}
		}
	}
}
