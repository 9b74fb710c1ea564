package unwind

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// dumpRow is a row as readelf interprets it: the CFA, and each register that has a rule.
type dumpRow struct {
	vaddr.InRange
	text string
}

type dump []dumpRow

func (d dump) at(addr vaddr.In) string {
	if i := sort.Search(len(d), func(i int) bool { return d[i].End > addr }); i < len(d) && d[i].Start <= addr {
		return d[i].text
	}
	return "no FDE"
}

func hex(text string) vaddr.In { return vaddr.In(must(strconv.ParseUint(text, 16, 32))) }

func readelfRows(t *testing.T, path string) dump {
	text := command(t, "readelf", "--debug-dump=frames-interp,no-follow-links", path)
	text = regexp.MustCompile(` \(\w+\)`).ReplaceAllString(text, "") // a register's name after its number
	var rows dump
	initial := map[string]string{}
	for record := range strings.SplitSeq(text, "\n\n") {
		lines := strings.Split(strings.TrimSpace(record), "\n")
		head := strings.Fields(lines[0])
		if len(head) < 6 || head[3] != "CIE" && head[3] != "FDE" {
			continue
		}
		var own dump
		for _, line := range lines[min(2, len(lines)):] {
			cells, columns := strings.Fields(line), strings.Fields(lines[1])
			var rules []string
			for i := 2; i < len(cells); i++ {
				if cells[i] != "u" {
					rules = append(rules, columns[i]+"="+cells[i])
				}
			}
			own = append(own, dumpRow{vaddr.InRange{Start: hex(cells[0])}, rowText(cells[1], rules)})
		}
		if head[3] == "CIE" {
			if len(own) > 0 {
				initial["cie="+head[0]] = own[0].text
			}
			continue
		}
		start, end, _ := strings.Cut(strings.TrimPrefix(head[5], "pc="), "..")
		if len(own) == 0 {
			own = dump{{vaddr.InRange{Start: hex(start)}, initial[head[4]]}}
		}
		for i, row := range own {
			if row.End = hex(end); i+1 < len(own) {
				row.End = min(row.End, own[i+1].Start)
			}
			if row.Start < row.End {
				rows = append(rows, row)
			}
		}
	}
	sort.Slice(rows, func(i, j int) bool { return rows[i].Start < rows[j].Start })
	return rows
}

// readelfOutput has readelf interpret a new .eh_frame.
func readelfOutput(t *testing.T, out Output) dump {
	path := writeTemp(t, "frames", out.Frames)
	command(t, "objcopy", "-Ibinary", "-Oelf64-x86-64", "--rename-section=.data=.eh_frame",
		fmt.Sprintf("--change-addresses=%#x", out.FramesAddr), path)
	return readelfRows(t, path)
}

func rowText(cfa string, rules []string) string {
	slices.Sort(rules)
	return cfa + " " + strings.Join(rules, " ")
}

func registerName(reg uint32) string {
	switch {
	case reg < 8:
		return [...]string{"rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp"}[reg]
	case reg == 16:
		return "ra"
	case reg >= 67:
		return fmt.Sprint("xmm", reg-51)
	case reg > 16:
		return fmt.Sprint("xmm", reg-17)
	}
	return fmt.Sprint("r", reg)
}

// asReadelf renders the state at addr in the notation of readelfRows.
func (f *Frame) asReadelf(addr vaddr.In) string {
	s := &f.rows.states[f.rows.find(addr, 0)]
	var rules []string
	for _, r := range f.rows.rulesOf(s) {
		var cell string
		switch r.op {
		case opUndefined:
			continue
		case opOffset:
			cell = fmt.Sprintf("c%+d", r.value)
		case opValOffset:
			cell = fmt.Sprintf("v%+d", r.value)
		case opRegister:
			cell = fmt.Sprint("r", r.value)
		case opSameValue:
			cell = "s"
		case opExpression:
			cell = "exp"
		case opValExpression:
			cell = "vexp"
		}
		rules = append(rules, registerName(r.reg)+"="+cell)
	}
	if s.cfa.expression != cfaByRegister {
		return rowText("exp", rules)
	}
	return rowText(fmt.Sprintf("%s%+d", registerName(s.cfa.reg), s.cfa.offset), rules)
}

func checkRows(t *testing.T, m *image, want dump) {
	checked := 0
	for _, ranges := range m.functions() {
		frame := m.load(t, ranges)
		if frame == nil {
			continue
		}
		addrs := slices.Clone(frame.rows.starts)
		for _, r := range ranges {
			i := sort.Search(len(want), func(i int) bool { return want[i].Start >= r.Start })
			for ; i < len(want) && want[i].Start < r.End; i++ {
				addrs = append(addrs, want[i].Start, want[i].End-1)
				checked++
			}
		}
		for _, addr := range addrs {
			if got := frame.asReadelf(addr); got != want.at(addr) {
				t.Fatalf("row at %#x is %q, readelf has %q", addr, got, want.at(addr))
			}
		}
	}
	if checked == 0 || checked < len(want)*8/10 {
		t.Errorf("checked only %d of %d rows", checked, len(want))
	}
}

func TestLibrariesAgreeWithReadelf(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *image{
		"libc":      func(t *testing.T) *image { return systemLibrary(t, "libc.so.6") },
		"libstdc++": func(t *testing.T) *image { return systemLibrary(t, "libstdc++.so.6") },
		"by hand":   func(t *testing.T) *image { return assemble(t, string(must(os.ReadFile("testdata/rules.s")))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := open(t)
			rows := readelfRows(t, m.path)
			checkRows(t, m, rows)
			checkShuffle(t, m, rows, m.functions(), 1)
		})
	}
}
