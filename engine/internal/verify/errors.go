package verify

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// fault returns an error about an address of the input.
func (c *checker) fault(addr vaddr.In, format string, args ...any) error {
	return c.faultOut(vaddr.Unmoved(addr), format, args...)
}

// faultOut returns an error about an address of the output.
func (c *checker) faultOut(addr vaddr.Out, format string, args ...any) error {
	return fmt.Errorf("%s: %w", c.describeOut(addr), c.errorf(format, args...))
}

// errorf is fmt.Errorf, but prints addresses as the virtual ones that other tools show.
func (c *checker) errorf(format string, args ...any) error {
	shown := slices.Clone(args)
	for i, arg := range args {
		if addr, ok := arg.(vaddr.In); ok {
			shown[i] = c.in.virtual(addr)
		} else if addr, ok := arg.(vaddr.Out); ok {
			shown[i] = c.out.virtual(addr)
		}
	}
	return fmt.Errorf(format, shown...)
}

// describe names the function or section at an address of the input.
func (c *checker) describe(addr vaddr.In) string { return c.describeOut(vaddr.Unmoved(addr)) }

// describeOut names the function or section at an address of the output.
func (c *checker) describeOut(addr vaddr.Out) string {
	virtual := c.out.virtual(addr)
	if i := c.fragmentAt(addr); i >= 0 && i < len(c.owners) {
		return fmt.Sprintf("%#x in the new %s", virtual, c.nameOf(c.owners[i].home))
	}
	if r := c.rangeAt(inInput(addr)); r != nil && r.symbol != 0 {
		return fmt.Sprintf("%#x in %s", virtual, c.nameOf(r))
	}
	if s := cmp.Or(c.in.SectionAt(inInput(addr)), c.out.SectionAt(addr)); s != nil {
		return fmt.Sprintf("%#x in %q", virtual, s.Name)
	}
	return fmt.Sprintf("%#x", virtual)
}

func (c *checker) nameOf(r *codeRange) string {
	return fmt.Sprintf("%.200q", c.in.Symbols.Name(r.symbol))
}
