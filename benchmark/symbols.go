package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/postlink/postlink/internal/bench"
)

func reportSymbols(ctx context.Context, s *suite) {
	const many = 2_400_000
	sh := s.newScript("symbols")
	defer os.RemoveAll(sh.dir)
	large, small := linkLocals(ctx, sh, many), linkLocals(ctx, sh, many/10)
	steps := []*step{
		{name: "`postlink index`", command: []string{s.postlink, "index", large, "-o", sh.path("index")}},
		{name: "`postlink index`", command: []string{s.postlink, "index", small, "-o", sh.path("index")}},
		{name: "`nm`", command: []string{"sh", "-c", `LC_ALL=C exec nm "$0" >/dev/null`, large}},
	}
	for range s.repeats {
		for _, step := range steps {
			if sh.err == nil {
				sh.err = step.run(ctx)
			}
			os.Remove(sh.path("index"))
		}
	}
	t := table{{"tool", "local symbols", "wall s", "CPU s", "peak bytes a symbol", "wall / the first row's", "CPU / the first row's"}}
	if sh.err != nil {
		s.fail(&t, &subject{program: program{name: "symbols"}}, sh.err)
		steps = nil
	}
	for i, step := range steps {
		symbols := [...]int{many, many / 10, many}[i]
		mebibytes := float64(symbols) / (1 << 20)
		t.add(step.name, strconv.Itoa(symbols), figure(step.wall()), figure(step.cpu()),
			figure(step.memory().Over(bench.Estimate{Value: mebibytes, Low: mebibytes, High: mebibytes})))
		if i > 0 {
			t[i+1] = append(t[i+1], figure(step.wall().Over(steps[0].wall())), figure(step.cpu().Over(steps[0].cpu())))
		}
	}
	t.print(fmt.Sprintf("Medians of %d interleaved runs, with the %s. Every symbol is a small static function, in files of 100. "+
		"A tenth have names that every file has, and a tenth are the `.cold` parts of those. Peak memory includes the mapped input.",
		s.repeats, intervalOf(s.repeats)))
}

// linkLocals returns a program with that many local symbols.
func linkLocals(ctx context.Context, sh *script, symbols int) string {
	// The assembler allows a name once, so the functions that every file has are linked many times over.
	const perFile, shared = 100, 10
	program, files := sh.path(strconv.Itoa(symbols)), symbols/perFile
	assemble := func(name string, write func(function func(name, body string), out *bufio.Writer)) {
		file, err := os.Create(sh.path(name + ".s"))
		if err != nil {
			sh.err = err
			return
		}
		out := bufio.NewWriter(file)
		write(func(name, body string) {
			fmt.Fprintf(out, ".type %[1]s,@function\n%[1]s: %s\n.size %[1]s,.-%[1]s\n", name, body)
		}, out)
		sh.err = errors.Join(sh.err, out.Flush(), file.Close())
		sh.run(ctx, x86Tools+"as", sh.path(name+".s"), "-o", sh.path(name+".o"))
	}
	assemble("shared", func(function func(name, body string), out *bufio.Writer) {
		fmt.Fprintln(out, `.file "util.c"`)
		for i := range shared {
			function(fmt.Sprint("shared_helper_", i), fmt.Sprintf("test %%edi,%%edi; {disp32} js shared_helper_%d.cold; ret", i))
		}
		for i := range shared {
			function(fmt.Sprintf("shared_helper_%d.cold", i), "ud2")
		}
	})
	assemble("unique", func(function func(name, body string), out *bufio.Writer) {
		fmt.Fprintln(out, ".globl _start")
		function("_start", "ud2")
		for file := range files {
			fmt.Fprintf(out, ".file \"module_%d.c\"\n", file)
			for i := range perFile - 2*shared {
				function(fmt.Sprintf("module_%d_function_%d", file, i), "lea 1(%rdi),%eax; ret")
			}
		}
	})
	objects := []byte(strconv.Quote(sh.path("unique.o")) + "\n")
	for range files {
		objects = fmt.Appendf(objects, "%q\n", sh.path("shared.o"))
	}
	sh.write("objects", string(objects))
	sh.run(ctx, "ld.lld-19", "--emit-relocs", "@"+sh.path("objects"), "-o", program)
	return program
}
