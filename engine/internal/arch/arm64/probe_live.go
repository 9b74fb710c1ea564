package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// borrowable is x0 to x17, and more in Go code. The platform may own x18, and an exception may carry the rest to a landing pad.
const borrowable arch.Live = 1<<18 - 1 | goOnly

func (prober) Effect(d arch.Decoder, i int) (reads, kills arch.Live) {
	read, killed := d.(*decoder).words[i].effect()
	return arch.Live(read) & borrowable, arch.Live(killed) & borrowable
}

// effect returns the registers that the instruction may read, and some of those that it surely overwrites.
func (i Inst) effect() (reads, kills arch.RegSet) {
	reads, writes := i.registers()
	switch _, isPlain := i.access(); {
	case i.isSystemCall():
		reads = 1<<ip0 - 1
	case i.isHint() && reads.Has(ip1):
		reads |= only(ip0) | only(15) // the modifiers of pacia1716 and its kin
	case i.class() == dataImmediate, i.class() == dataRegister, i.class() == loadOrStore && isPlain:
		kills = writes
	}
	return reads, kills
}

func (prober) FollowScratch(file *elffile.File, addr vaddr.In) arch.ScratchFate {
	if readsBeforeWriting(file, addr, ip0) || readsBeforeWriting(file, addr, ip1) {
		return arch.SeenRead
	}
	return arch.MayBeRead
}

// NamedByFrame relies on DWARF's numbers being those of the encoding.
func (prober) NamedByFrame(registers uint64) arch.Live { return arch.Live(registers) & borrowable }

// OnlyCompares is false, since an instruction that kills a register has a result there.
func (prober) OnlyCompares(arch.Decoder, int) bool { return false }
