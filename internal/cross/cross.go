// Package cross lets tests that were written for x86-64 build, run and debug AArch64 programs on the same host.
package cross

import (
	"cmp"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

var (
	//go:embed qemu/exec.c
	preloadSource string
	//go:embed qemu/run.gdb
	gdbScript string
)

const prefix, llvm = "/usr/bin/aarch64-linux-gnu-", "/usr/lib/llvm-19/bin/"

// Environment returns the variables under which the tools make and read AArch64 programs by their plain
// names, and under which any tool that uses the C library can start such a program.
func Environment(t testing.TB) []string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	bin := t.TempDir()
	write := func(name, text string) {
		// A child forked by another test must not inherit a descriptor that writes to a program.
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		check(os.WriteFile(filepath.Join(bin, name), []byte(text), 0o777))
	}
	// A cross GCC looks for other linkers only under its prefix.
	links := map[string]string{
		"cc": prefix + "gcc", "c++": prefix + "g++", "aarch64-linux-gnu-ld.lld": llvm + "ld.lld", "aarch64-linux-gnu-ld.mold": "/usr/bin/ld.mold",
	}
	for _, name := range strings.Fields("gcc g++ as ar ranlib ld ld.bfd ld.gold addr2line dwp gprof nm objcopy objdump readelf size strip") {
		links[name] = prefix + name
	}
	for name, target := range links {
		check(os.Symlink(target, filepath.Join(bin, name)))
	}
	// scripts/setup installs a Rust with the standard library for AArch64 where scripts/env.sh says.
	cache, err := os.UserCacheDir()
	check(err)
	rust := cmp.Or(os.Getenv("CONDA_RUST"), filepath.Join(cache, "postlink-dev", "conda-rust"))
	write("run.gdb", gdbScript)
	for name, command := range map[string]string{
		"clang":   llvm + "clang --target=aarch64-linux-gnu",
		"clang++": llvm + "clang++ --target=aarch64-linux-gnu",
		"rustc":   "'" + rust + "/bin/rustc' --target=aarch64-unknown-linux-gnu -Clinker=gcc",
		"gdb":     "gdb-multiarch -ix '" + bin + "/run.gdb'",
	} {
		write(name, "#!/bin/sh\nexec "+command+` "$@"`+"\n")
	}
	preload := filepath.Join(bin, "emulate.so")
	compile := exec.Command("gcc", "-shared", "-fPIC", "-xc", "-", "-o", preload)
	compile.Stdin = strings.NewReader(preloadSource)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return []string{
		"ARCH=aarch64", "PATH=" + bin + ":" + os.Getenv("PATH") + ":" + llvm, "LD_PRELOAD=" + preload, "GOARCH=arm64", "CGO_ENABLED=1",
		// QEMU's own way to sign pointers is many times faster than the architecture's.
		"QEMU_LD_PREFIX=/usr/aarch64-linux-gnu", "QEMU_CPU=max,pauth-impdef=on",
	}
}
