package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// generator writes a C++ program with no undefined behaviour, whose output depends on every branch that it takes.
type generator struct {
	*rand.Rand
	strings.Builder
	// function is the one being written. It calls only those before it, and burns fuel, so the program ends.
	function int
}

const generatedFunctions = 10

const generatedHead = `extern "C" int printf(const char*, ...);
static unsigned trail, fuel, unseen;
struct Guard { unsigned n; ~Guard() { trail = trail * 31 + n; } };
__attribute__((cold, noinline)) static void rare(unsigned n) { trail ^= n; }
typedef unsigned Function(unsigned);
extern Function* table[];
static void* volatile next;
extern "C" __attribute__((noinline, used)) void leaf(unsigned n) { trail += n % 3; }
extern "C" __attribute__((noinline, used)) void* plus(char* base, long distance) { return base + distance; }
`

func (g *generator) printf(format string, args ...any) { fmt.Fprintf(g, format+"\n", args...) }

func (g *generator) program() string {
	g.WriteString(generatedHead)
	var names []string
	for g.function = range generatedFunctions {
		names = append(names, fmt.Sprint("f", g.function))
		interprets, byDistance := g.IntN(4) == 0, g.IntN(2) == 0
		// GCC can't take the distance to a label that it has split off.
		if interprets && byDistance {
			g.printf(`#pragma GCC push_options`)
			g.printf(`#pragma GCC optimize "no-reorder-blocks-and-partition"`)
		}
		g.printf("%s __attribute__((noinline%s)) unsigned f%d(unsigned x) {", g.pick("static", `extern "C"`), g.pick("", "", "", ", aligned(64)", ", cold"), g.function)
		g.printf("if (!fuel || !--fuel) return x;")
		if interprets {
			g.interpreter(byDistance)
		}
		g.block(3)
		g.printf("return %s;\n}", g.pick("x", g.call()))
		if interprets && byDistance {
			g.printf(`#pragma GCC pop_options`)
		}
	}
	g.printf("Function* table[] = {%s};", strings.Join(names, ", "))
	g.printf(`int main(int argc, char**) {
unseen = argc > 1;
for (unsigned i = 0; i < (unseen ? 3000 : 20); i++) {
  fuel = 50;
  leaf(i);
  try { unsigned x = table[i %% %d](i * 2654435761u); trail += x; } catch (unsigned n) { trail -= n; } catch (...) { trail++; }
}
printf("%%u %%u\n", unseen, trail);
}`, generatedFunctions)
	return g.String()
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) condition() string {
	bits := fmt.Sprintf("(x >> %d & %d) == 1", g.IntN(20), 1<<(1+g.IntN(3))-1)
	return g.pick(bits, "!("+bits+")", "unseen && "+bits, "__builtin_expect("+bits+", 0)", "(int)x < (int)trail")
}

func (g *generator) call() string {
	if g.function == 0 {
		return "x + 1"
	}
	return g.pick(fmt.Sprintf("f%d(x)", g.IntN(g.function)), fmt.Sprintf("table[x %% %d](x + 1)", g.function))
}

func (g *generator) block(depth int) {
	g.printf("{")
	for range 1 + g.IntN(3) {
		if depth > 0 && g.IntN(3) > 0 {
			g.compound(depth - 1)
		} else {
			g.simple()
		}
	}
	g.printf("}")
}

func (g *generator) simple() {
	g.printf("%s", g.pick(
		fmt.Sprintf("x = x * %d + %d;", g.IntN(999)|1, g.IntN(99)),
		fmt.Sprintf("x ^= x >> %d;", 1+g.IntN(15)),
		"x = "+g.call()+";",
		"trail += x;",
		"if ("+g.condition()+") rare(x);",
		"if ("+g.condition()+") return "+g.call()+";",
		"if (unseen && "+g.condition()+") throw "+g.pick("x", "1.5")+";",
		fmt.Sprintf("x += table[x %% %d] == f%d;", generatedFunctions, g.IntN(g.function+1)),
	))
}

func (g *generator) compound(depth int) {
	switch g.IntN(5) {
	case 0:
		g.printf("if (%s)", g.condition())
		g.block(depth)
		g.printf("else")
		g.block(depth)
	case 1:
		g.printf("for (unsigned n = x %% 4; n > 0; n--)")
		g.block(depth)
	case 2:
		g.printf("try")
		g.block(depth)
		g.printf("catch (unsigned n) { x += n; %s }", g.pick("", "if (n & 4) throw;"))
	case 3:
		g.printf("{ Guard guard{x};")
		g.block(depth)
		g.printf("}")
	default:
		g.cases(depth)
	}
}

func (g *generator) cases(depth int) {
	count, first := 4+g.IntN(5), g.IntN(3)*g.IntN(40)
	isComplete := g.IntN(2) == 0
	g.printf("switch (x %% %d + %d) {", count, first)
	for n := range count {
		if isComplete || g.IntN(6) > 0 {
			g.printf("case %d:", first+n)
			g.block(min(depth, g.IntN(2)))
			g.printf("%s", g.pick("break;", "break;", ""))
		}
	}
	if isComplete {
		g.printf("break; default: __builtin_unreachable();")
	}
	g.printf("}")
}

// interpreter writes computed gotos, through a table of labels or by distances from one.
func (g *generator) interpreter(byDistance bool) {
	count := 2 + g.IntN(5)
	var labels, distances string
	base := fmt.Sprint("(char*)&&l", g.IntN(count))
	for n := range count {
		labels += fmt.Sprintf("&&l%d, ", n)
		distances += fmt.Sprintf("(int)((char*)&&l%d - %s), ", n, base)
	}
	index := fmt.Sprintf("[(x + fuel) %% %d]", count)
	target := "labels" + index
	if !byDistance {
		g.printf("static void* const labels[] = {%s};", labels)
	} else {
		g.printf("static const int distances[] = {%s};", distances)
		if g.IntN(2) == 0 {
			g.printf("static char* volatile base = %s;", base)
			base = "base"
		}
		target = g.pick(fmt.Sprintf("%s + distances%s", base, index), fmt.Sprintf("plus(%s, distances%s)", base, index))
	}
	target = g.pick(target, target, "(next = "+target+", next)")
	// A label that the code before runs into looks like any other instruction.
	leave := g.pick("goto done;", "")
	for n := range count {
		g.printf("if (fuel && --fuel %% 8) goto *(%s);\n%s\nl%d: x += %d;", target, leave, n, n+1)
		g.block(1)
	}
	g.printf("done:")
}

// hardening returns flags that change how the compiler calls, jumps or returns, or none.
func (g *generator) hardening(c toolchain) []string {
	if g.IntN(2) == 0 {
		return nil
	}
	if c.arch == aarch64 {
		choices := []string{"-mharden-sls=all", "-fstack-protector-all -fstack-clash-protection", "-mbranch-protection=pac-ret+leaf+b-key", "-O3 -march=armv8.5-a+sve2"}
		if c.compiler == "g++" {
			choices = append(choices, "-mtrack-speculation", "-fzero-call-used-regs=all-gpr", "-mcmodel=tiny")
		} else {
			choices = append(choices, "-fsanitize=kcfi", "-mspeculative-load-hardening", "-moutline")
		}
		return strings.Fields(g.pick(choices...))
	}
	choices := []string{"-mretpoline", "-mlvi-hardening", "-mlvi-cfi", "-fsanitize=kcfi"}
	// Clang 19 miscompiles unoptimized code with this option.
	if c.level != "O0" {
		choices = append(choices, "-mspeculative-load-hardening", "-mspeculative-load-hardening -mno-red-zone")
	}
	if c.compiler == "g++" {
		choices = []string{"-fcf-protection -mcet-switch", "-fzero-call-used-regs=all-gpr", "-fharden-conditional-branches"}
		if c.feature != "cet" {
			choices = append(choices, "-mindirect-branch=thunk -mfunction-return=thunk", "-mindirect-branch=thunk -fjump-tables")
		}
	}
	choices = append(choices, "-mharden-sls=all", "-fstack-protector-all -fstack-clash-protection", "-mcmodel=large")
	return strings.Fields(g.pick(choices...))
}

// TestGenerated checks that random programs behave alike after each kind of rewrite. A subtest's name has its seed.
func TestGenerated(t *testing.T)        { runGenerated(t, x86, 12) }
func TestGeneratedAArch64(t *testing.T) { runGenerated(t, aarch64, 4) }

func runGenerated(t *testing.T, arch string, count int) {
	if isWide() {
		count = 100
	}
	all, env := cxxToolchains(arch), environment(t, arch)
	for seed := range count {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			g := generator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
			c := all[g.IntN(len(all))]
			hardening := g.hardening(c)
			trial := newTrial(t, env, "main")
			// Some hardening keeps all functions in place that call another.
			if hardening != nil {
				trial.functions = []string{"leaf"}
			}
			trial.seed = seed + 1
			source := g.program()
			err := os.WriteFile(filepath.Join(trial.dir, "app.cc"), []byte(source), 0o666)
			if err == nil {
				_, err = trial.exec(slices.Concat(c.command("app.cc"), hardening, []string{"-w"})...)
			}
			if err == nil {
				_, err = trial.run()
			}
			if err != nil {
				t.Fatalf("%s %s: %v", c.name(), hardening, err)
			}
		})
	}
}
