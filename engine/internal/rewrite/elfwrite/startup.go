package elfwrite

import (
	"debug/elf"
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// RunFirst makes addr the entry point of a program, or DT_INIT of a library.
// It returns the code that ran first until now, to which addr must go on, or 0 if there is none.
func (im *Image) RunFirst(addr vaddr.Out) (next vaddr.Out, err error) {
	virtual := vaddr.Virtual(im.file.Base, addr)
	if !im.file.IsLibrary() {
		next, im.entry = im.outAddress(im.entry), virtual
		return next, nil
	}
	// The dynamic section can't grow. If it has no DT_INIT, the new entry replaces DT_SYMENT, which no loader reads.
	for _, tag := range []elf.DynTag{elf.DT_INIT, elf.DT_SYMENT} {
		if i := im.file.DynamicEntry(tag); i >= 0 {
			entry := &im.dynamic()[i]
			if tag == elf.DT_INIT {
				next = im.outAddress(entry.Val)
			}
			*entry = elf.Dyn64{Tag: int64(elf.DT_INIT), Val: virtual}
			return next, nil
		}
	}
	return 0, errors.New("has no dynamic entry through which its counters could be set up; link it with -Wl,-init")
}

// outAddress converts a virtual address of the output. It returns 0 for one that is out of range.
func (im *Image) outAddress(virtual uint64) vaddr.Out {
	if addr, ok := im.file.Base.Out(virtual); ok {
		return addr
	}
	return 0
}
