package verify

import (
	"bytes"
	"debug/elf"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// checkEmbeddedPrograms shows that no program has changed that a Go program holds as data. One from the same toolchain has
// methods and function values that pass for the host's. Only symbols say where the host's end, and those of a stripped program are the rewriter's.
func (c *checker) checkEmbeddedPrograms() error {
	for _, s := range c.in.Loaded {
		if len(c.golang.functions) == 0 || s.IsCode() || c.kept[s.Index] == nil {
			continue
		}
		before, after := s.Data, c.kept[s.Index].Data
		for at := 0; ; {
			skipped := bytes.Index(before[at:], []byte(elf.ELFMAG))
			if skipped < 0 {
				break
			}
			at += skipped
			end := at + len(elf.ELFMAG)
			if embedded, err := elffile.Parse(before[at:]); err == nil {
				if end = len(before) - len(embedded.Trailer); !bytes.Equal(before[at:end], after[at:end]) {
					start := vaddr.Add(s.Start(), uint32(at))
					return c.fault(vaddr.Add(start, firstDifference(before[at:], after[at:])), "has changed, but is part of the program that is embedded at %#x", start)
				}
			}
			at = end
		}
	}
	return nil
}
