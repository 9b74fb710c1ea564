package match

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// canonical removes from a symbol's name what differs between builds of the same source.
func canonical(name string) string {
	base, suffixes := split(name)
	for suffix := range strings.SplitSeq(suffixes, ".") {
		if suffix != "llvm" && suffix != "lto_priv" && suffix != "__uniq" && !isNumber(suffix) {
			base += "." + suffix
		}
	}
	return base
}

// stem also removes the marks of a compiler's clones, such as ".isra".
func stem(name string) string {
	base, _ := split(name)
	return base
}

// split returns a name without Rust's hashes, and the suffixes that follow it.
func split(name string) (base, suffixes string) {
	// Rust's legacy mangling ends with "17h", a hash of 16 digits and "E". It may have dots before that, which start no suffix.
	const hashSize = 20
	if strings.HasPrefix(name, "_ZN") {
		for rest := name; ; {
			at := strings.LastIndex(rest, "17h")
			if at < 0 {
				break
			}
			if tail := name[at:]; len(tail) >= hashSize && tail[hashSize-1] == 'E' && strings.Trim(tail[3:hashSize-1], "0123456789abcdef") == "" {
				return name[:at], tail[hashSize:]
			}
			rest = name[:at]
		}
	}
	base = name
	if dot := strings.IndexByte(name, '.'); dot > 0 {
		base, suffixes = name[:dot], name[dot:]
	}
	// Rust's v0 mangling has a hash for each crate, whose length shifts the back references. Demangling removes both.
	if strings.HasPrefix(base, "_R") {
		const maxLengthBits = 14
		base = demangle.Filter(base, demangle.MaxLength(maxLengthBits))
	}
	return base, suffixes
}

func isNumber(text string) bool { return strings.Trim(text, "0123456789") == "" }

// isNumberedByLinker reports whether link-time optimization may give the name to another function in the next link.
func isNumberedByLinker(name, file string) bool {
	if file == "ld-temp.o" || strings.Contains(name, ".lto_priv.") {
		return true
	}
	// LLVM's are "name.N". The N of "name.llvm.N" or "name.part.N" does not follow the link order.
	dot := strings.IndexByte(name, '.')
	return dot > 0 && isNumber(name[dot+1:])
}

// sourceFile returns a FILE symbol's name without its folder, or "" if it names no source.
func sourceFile(file string) string {
	file = file[strings.LastIndexByte(file, '/')+1:]
	// Rust names its code generation units by hashes.
	if file == "ld-temp.o" || file == "<artificial>" || strings.Contains(file, ".ltrans") || strings.Contains(file, "-cgu.") {
		return ""
	}
	return file
}
