package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/postlink/postlink/internal/bench"
)

// newCheck is the edit: a counter, a test and a rare call.
const newCheck = `
@checks = global i32 0
@reports = global i32 0
define void @report() noinline nounwind {
  store volatile i32 1, ptr @reports
  ret void
}
define internal void @check() alwaysinline nounwind {
  %old = load volatile i32, ptr @checks
  %new = add i32 %old, 1
  store volatile i32 %new, ptr @checks
  %low = and i32 %new, 255
  %due = icmp eq i32 %low, 0
  br i1 %due, label %rare, label %done
rare:
  call void @report()
  br label %done
done:
  ret void
}
`

// renamedAndEdited changes a program's LLVM IR, so that the optimizer and the code generator react as to a change in its source.
func renamedAndEdited(ctx context.Context, sh *script) change {
	c := change{old: sh.path("old"), new: sh.path("new"), boltFlags: boltFlags, workload: func(build, mode string, runner ...string) []string {
		return slices.Concat(runner, []string{build}, map[string][]string{"train": {"17", "8"}, "eval": {"4242", "10"}}[mode])
	}}
	build := func(path string) {
		sh.run(ctx, "clang++-19", "-O2", "--ld-path=ld.lld-19", keepRelocations, path+".ll", "-o", path)
	}
	sh.run(ctx, "clang++-19", "-std=c++17", "-O2", "-S", "-emit-llvm", sh.suite.source("drivers", "text.cc"), "-o", c.old+".ll")
	build(c.old)
	sh.run(ctx, slices.Concat([]string{sh.suite.postlink, "train", c.old, "-o", sh.path("hot.profile"), "--"}, c.workload(bench.Placeholder, "train"))...)
	sh.run(ctx, sh.suite.postlink, "profile", c.old, sh.path("hot.profile"), "--format=fdata", "-o", sh.path("hot.fdata"))
	sh.write("new.ll", changeThirds(sh.read("old.ll"), hottestFirst(sh.read("hot.fdata")))+newCheck)
	build(c.new)
	return c
}

// hottestFirst returns the functions in which an fdata file has branches.
func hottestFirst(fdata string) []string {
	heat := map[string]uint64{}
	for line := range strings.Lines(fdata) {
		if fields := strings.Fields(line); len(fields) == 8 && fields[0] != "0" {
			name, _, _ := strings.Cut(fields[1], "/")
			count, _ := strconv.ParseUint(fields[7], 10, 64)
			heat[name] += count
		}
	}
	return slices.SortedFunc(maps.Keys(heat), func(a, b string) int { return cmp.Or(cmp.Compare(heat[b], heat[a]), cmp.Compare(a, b)) })
}

// changeThirds edits, renames and spares the functions in turn. An edit is a check in every eighth block.
func changeThirds(ir string, functions []string) string {
	names, edited := map[string]string{}, map[string]bool{}
	for i, name := range slices.DeleteFunc(functions, func(name string) bool { return name == "main" }) {
		if edited[name] = i%3 == 0; i%3 == 1 {
			names[name] = fmt.Sprint("renamed", i)
		}
	}
	symbol := regexp.MustCompile(`[@$]"?[\w.$]+`)
	var out strings.Builder
	editing, blocks := false, 0
	for line := range strings.Lines(ir) {
		if strings.HasPrefix(line, "define ") {
			editing, blocks = edited[strings.TrimLeft(symbol.FindString(line), `@"`)], 0
		}
		if editing && (strings.HasPrefix(line, "  br ") || strings.HasPrefix(line, "  ret ")) {
			if blocks++; blocks%8 == 1 {
				out.WriteString("  call void @check()\n")
			}
		}
		out.WriteString(symbol.ReplaceAllStringFunc(line, func(text string) string {
			name := strings.TrimLeft(text, `@$"`)
			return text[:len(text)-len(name)] + cmp.Or(names[name], name)
		}))
	}
	return out.String()
}

// changedFunctions returns a pattern on a line for each function of the new build that the old one has not, with the same mnemonics.
func changedFunctions(ctx context.Context, sh *script, old, new string) string {
	mnemonics := func(build string) map[string]string {
		code, name := map[string][]string{}, ""
		for line := range strings.Lines(sh.run(ctx, "objdump", "-d", "--no-show-raw-insn", "--no-addresses", build)) {
			if fields := strings.Fields(line); strings.HasPrefix(line, "<") {
				name = strings.Trim(line, "<>:\n")
			} else if line[0] == '\t' && !strings.Contains(line, "nop") && !slices.Contains([]string{"jmp", "int3", "xchg", "b", "udf"}, fields[0]) {
				code[name] = append(code[name], fields[0])
			}
		}
		joined := map[string]string{}
		for name, list := range code {
			joined[name] = strings.Join(list, " ")
		}
		return joined
	}
	was, is := mnemonics(old), mnemonics(new)
	var patterns strings.Builder
	for _, name := range slices.Sorted(maps.Keys(is)) {
		if was[name] != is[name] {
			fmt.Fprintln(&patterns, regexp.QuoteMeta(name))
		}
	}
	return patterns.String()
}
