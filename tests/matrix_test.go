package tests

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/postlink/postlink/internal/cross"
)

// isWide reports whether the long forms of the matrix and the generator are asked for.
func isWide() bool { return os.Getenv("POSTLINK_TEST_WIDE") != "" }

// environment returns the variables under which the tools make and run programs for an architecture.
func environment(t *testing.T, arch string) []string {
	if arch == aarch64 {
		return append(os.Environ(), cross.Environment(t)...)
	}
	return append(os.Environ(), "PATH="+os.Getenv("PATH")+":"+llvmTools)
}

func newTrial(t *testing.T, env []string, functions ...string) *trial {
	return &trial{dir: t.TempDir(), binary: "app", functions: functions, env: env}
}

// toolchain is one choice from each of a matrix's dimensions.
type toolchain struct{ arch, compiler, linker, kind, level, feature, relocations string }

func (c toolchain) choices() []string {
	return []string{c.compiler, c.linker, c.kind, c.level, c.feature, c.relocations}
}

func (c toolchain) name() string { return strings.Join(c.choices(), "_") }

// toolchains returns the combinations that make a working program.
func toolchains(arch string, compilers, levels, features []string) (all []toolchain) {
	for _, compiler := range compilers {
		for _, linker := range []string{"bfd", "gold", "lld", "mold"} {
			for _, kind := range []string{"pie", "no-pie", "static", "static-pie"} {
				for _, level := range levels {
					for _, feature := range features {
						all = append(all, toolchain{arch, compiler, linker, kind, level, feature, "relocs"}, toolchain{arch, compiler, linker, kind, level, feature, "bare"})
					}
				}
			}
		}
	}
	return slices.DeleteFunc(all, toolchain.isImpossible)
}

// isImpossible matches what the linker does not support, crashes on, or makes no loadable program of.
func (c toolchain) isImpossible() bool {
	keeps, collects := c.relocations == "relocs", c.feature == "gc" || c.compiler == "rustc"
	if c.arch == aarch64 && (c.linker == "gold" || c.compiler == "rustc" && c.kind == "static-pie") {
		return true
	}
	switch c.linker {
	case "bfd":
		return c.feature == "icf" || c.feature == "relr" && c.arch == aarch64
	case "gold":
		return c.kind == "static-pie" || c.feature == "relr" || keeps && (collects || c.feature == "icf")
	case "lld":
		return c.compiler == "g++" && c.feature == "lto"
	default:
		return c.feature == "relr" && !strings.HasPrefix(c.kind, "static") || keeps && collects
	}
}

func (c toolchain) isPIC() bool { return c.kind == "pie" || c.kind == "static-pie" }

// hidesSwitchTables matches unoptimized LLVM code at a fixed address. It passes a switch's
// index through the stack, so that only relocations show what its table is.
func (c toolchain) hidesSwitchTables() bool {
	return c.arch == x86 && c.compiler != "g++" && c.level == "O0" && !c.isPIC() && c.relocations == "bare"
}

func (c toolchain) linkerFlags() []string {
	flags := append([]string{"-fuse-ld=" + c.linker}, map[string][]string{
		"relr": {"-Wl,-z,pack-relative-relocs"}, "gc": {"-Wl,--gc-sections"}, "icf": {"-Wl,--icf=all"},
	}[c.feature]...)
	if c.relocations == "relocs" {
		flags = append(flags, keepRelocations)
	}
	return flags
}

// command returns what builds "app" from a source file.
func (c toolchain) command(source string) []string {
	command := []string{c.compiler, source, "-o", "app"}
	if c.compiler != "rustc" {
		return slices.Concat(command, []string{"-" + c.level, "-" + c.kind, map[bool]string{true: "-fPIE", false: "-fno-pie"}[c.isPIC()], "-pthread"},
			c.linkerFlags(), map[string][]string{
				"lto": {"-flto"}, "cet": {"-fcf-protection"}, "protected": {"-mbranch-protection=standard"}, "no-plt": {"-fno-plt"},
				"gc": {"-ffunction-sections", "-fdata-sections"}, "icf": {"-ffunction-sections"},
			}[c.feature])
	}
	command = append(command, "--edition=2021", "-Copt-level="+c.level[1:], "-Clink-args="+strings.Join(c.linkerFlags(), " "))
	if !c.isPIC() {
		command = append(command, "-Crelocation-model=static")
	}
	if strings.HasPrefix(c.kind, "static") {
		command = append(command, "-Ctarget-feature=+crt-static")
	}
	if c.feature == "lto" {
		command = append(command, "-Clto")
	}
	return command
}

// covering returns few toolchains in which any n choices that can go together still do.
func covering(all []toolchain, n int) (chosen []toolchain) {
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	groups := make([][]string, len(all))
	for i, c := range all {
		groups[i] = subsets(c.choices(), n)
	}
	covered := map[string]bool{}
	for {
		best := 0
		for i := range groups {
			if groups[i] = slices.DeleteFunc(groups[i], func(g string) bool { return covered[g] }); len(groups[i]) > len(groups[best]) {
				best = i
			}
		}
		if len(groups[best]) == 0 {
			return chosen
		}
		for _, group := range groups[best] {
			covered[group] = true
		}
		chosen = append(chosen, all[best])
	}
}

func subsets(items []string, n int) (all []string) {
	if n == 0 {
		return []string{""}
	}
	for i, item := range items {
		for _, rest := range subsets(items[i+1:], n-1) {
			all = append(all, item+" "+rest)
		}
	}
	return all
}

// runMatrix tries a program with the toolchains that cover any n choices, or n+1 in a wide run.
func runMatrix(t *testing.T, source string, all []toolchain, n int, want string, functions ...string) {
	if isWide() {
		n++
	}
	source, err := filepath.Abs(filepath.Join("testdata", "matrix", source))
	if err != nil {
		t.Fatal(err)
	}
	env := environment(t, all[0].arch)
	for seed, c := range covering(all, n) {
		// mold 1.10 aborts on this link if it must keep relocations.
		if c.compiler == "g++" && c.linker == "mold" && c.kind == "static" && c.feature == "no-plt" {
			c.relocations = "bare"
		}
		t.Run(c.name(), func(t *testing.T) {
			t.Parallel()
			trial := newTrial(t, env, functions...)
			if c.hidesSwitchTables() {
				trial.functions = []string{"descend"}
			}
			trial.seed = seed + 1
			trial.strippers = []string{gnuStrip, `llvm-strip -o stripped "$0"`, `eu-strip -o stripped "$0"`, `objcopy "$0" stripped`}
			if _, err := trial.exec(c.command(source)...); err != nil {
				t.Fatal(err)
			}
			result, err := trial.run()
			if err == nil && !strings.Contains(result, want) {
				err = fmt.Errorf("%q is missing from:\n%s", want, result)
			}
			if err != nil {
				t.Fatalf("%s\n%v", strings.Join(c.command(source), " "), err)
			}
		})
	}
}

func cxxToolchains(arch string) []toolchain {
	protection := map[string]string{x86: "cet", aarch64: "protected"}[arch]
	return toolchains(arch, []string{"g++", "clang++"}, []string{"O0", "O1", "O2", "O3", "Os"}, []string{"plain", "lto", protection, "no-plt", "relr", "gc", "icf"})
}

func runMatrixCXX(t *testing.T, arch string, n int) {
	runMatrix(t, "paths.cc", cxxToolchains(arch), n, "thrown 1 cancelled 1 frames 4 signalled 1 jumped 1 forked 1 switched 1\n", "main", "work", "descend")
}

func runMatrixRust(t *testing.T, arch string, n int) {
	all := toolchains(arch, []string{"rustc"}, []string{"O0", "O1", "O2", "O3", "Os"}, []string{"plain", "lto", "relr", "icf"})
	runMatrix(t, "paths.rs", all, n, "panicked true joined true drops 8 frames 4\n", "work", "descend")
}

func TestMatrixCXX(t *testing.T)         { runMatrixCXX(t, x86, 2) }
func TestMatrixRust(t *testing.T)        { runMatrixRust(t, x86, 1) }
func TestMatrixAArch64CXX(t *testing.T)  { runMatrixCXX(t, aarch64, 1) }
func TestMatrixAArch64Rust(t *testing.T) { runMatrixRust(t, aarch64, 0) }
