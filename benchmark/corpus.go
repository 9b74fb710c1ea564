package main

import (
	"path/filepath"
	"runtime"
	"slices"
)

// program is a driver of ours, linked with static libraries from Debian, or is built from Debian's sources.
// Its workloads are in the script benchmark/workload.
type program struct {
	name            string
	driver          string
	script, sources string   // in place of a driver: the script compiles this archive of sources
	compile, link   []string // flags
	interpreter     string   // the function that holds its interpreter loop, if any
	hasThreads      bool     // its workloads keep all cores busy
	heldOut         bool     // never used for tuning, and measured when it or heldOutGroup is named
	isExtra         bool     // part of no mean, and measured only when named
	hasARM64        bool     // arm64-root unpacks its libraries

	// For a build of another architecture: where its files go under the work folder, and the command that runs it.
	folder   string
	emulator []string
}

func corpus() []program {
	// These patterns are well-formed, and a missing library fails the link.
	clang, _ := filepath.Glob("/usr/lib/llvm-19/lib/libclang*.a")
	llvm, _ := filepath.Glob("/usr/lib/llvm-19/lib/libLLVM*.a")
	multiarch := map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}[runtime.GOARCH]
	return []program{{
		name: "lua", driver: "lua.c", interpreter: "luaV_execute", hasARM64: true,
		compile: []string{"-I/usr/include/lua5.4"},
		link:    []string{"-l:liblua5.4.a", "-lm"},
	}, {
		name: "sqlite", driver: "sqlite.c", interpreter: "sqlite3VdbeExec", hasARM64: true,
		link: []string{"-l:libsqlite3.a", "-lm"},
	}, {
		name: "python", driver: "python.c", interpreter: "_PyEval_EvalFrameDefault", hasARM64: true,
		compile: []string{"-I/usr/include/python3.11"},
		// The archive is not position-independent, and extension modules need its symbols.
		link: []string{"-no-pie", "-rdynamic", "-l:libpython3.11.a", "-lexpat", "-lz", "-lm"},
	}, {
		name: "rocksdb", driver: "rocksdb.cc", hasARM64: true,
		compile: []string{"-std=c++17"},
		link:    []string{"-l:librocksdb.a", "-lsnappy", "-lgflags", "-lz", "-lbz2", "-llz4", "-lzstd"},
	}, {
		name: "clang", driver: "clang.cc",
		compile: []string{"-std=c++17", "-I/usr/lib/llvm-19/include"},
		link:    slices.Concat(clang, llvm, []string{"-lz", "-lzstd"}),
	}, {
		name: "lua-threads", driver: "lua_threads.c", isExtra: true, hasThreads: true,
		compile: []string{"-I/usr/include/lua5.4"},
		link:    []string{"-l:liblua5.4.a", "-lm"},
	}, {
		name: "perl", driver: "perl.c", heldOut: true,
		compile: []string{"-D_GNU_SOURCE", "-I/usr/lib/" + multiarch + "/perl/5.36/CORE"},
		link:    []string{"-l:libperl.a", "-lcrypt", "-lm"},
	}, {
		name: "xml", driver: "xml.c", heldOut: true,
		compile: []string{"-I/usr/include/libxml2"},
		link:    []string{"-l:libxml2.a", "-licuuc", "-llzma", "-lz", "-lm"},
	}, {
		name: "zstd", driver: "zstd.c", heldOut: true,
		link: []string{"-l:libzstd.a"},
	}, {
		name: "http", driver: "http.c", heldOut: true,
		link: []string{"-l:libevent.a"},
	}, {
		name: "protobuf", driver: "protobuf.cc", heldOut: true,
		compile: []string{"-std=c++17"},
		link:    []string{"-l:libprotobuf.a"},
	}, {
		name: "freetype", driver: "freetype.c", heldOut: true,
		compile: []string{"-I/usr/include/freetype2"},
		link:    []string{"-l:libfreetype.a", "-lpng", "-lbrotlidec", "-lz"},
	}, {
		name: "gas", script: "build-gas", sources: "/usr/src/binutils/binutils-2.40.tar.xz", isExtra: true,
		link: []string{"-O2", "-flto=thin", "-lz"},
	}}
}

// heldOutGroup names all the held-out programs on the command line.
const heldOutGroup = "held-out"

// isChosen reports whether the names on the command line ask for the program.
func (p program) isChosen(names []string) bool {
	if len(names) == 0 {
		return !p.heldOut && !p.isExtra
	}
	return slices.Contains(names, p.name) || p.heldOut && slices.Contains(names, heldOutGroup)
}

func (p program) compiler() string {
	if filepath.Ext(p.driver) == ".cc" {
		return "clang++-19"
	}
	return "clang-19"
}

// linkCommand links the compiled driver with lld, adding the flags.
func (p program) linkCommand(object, output string, flags ...string) []string {
	return slices.Concat([]string{p.compiler(), "--ld-path=ld.lld-19", object, "-o", output}, flags, p.link)
}
