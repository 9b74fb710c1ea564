package elfwrite

import (
	"debug/elf"
	"errors"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// RunFirst makes addr the entry point of a program, or DT_INIT of a library.
// It returns what that was before, or 0.
func (im *Image) RunFirst(addr vaddr.Out) (next vaddr.Out, err error) {
	if !im.file.IsLibrary() {
		next, im.Entry = im.Entry, addr
		return next, nil
	}
	// No loader reads DT_SYMENT, so it can give up its place.
	for _, tag := range []elf.DynTag{elf.DT_INIT, elf.DT_SYMENT} {
		if i := im.file.DynamicEntry(tag); i >= 0 {
			entry := &im.Dynamic()[i]
			if tag == elf.DT_INIT {
				next = uint32(entry.Val)
			}
			*entry = elf.Dyn64{Tag: int64(elf.DT_INIT), Val: uint64(addr)}
			return next, nil
		}
	}
	return 0, errors.New("has no dynamic entry through which its counters could be set up; link it with -Wl,-init")
}
