package arch

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// A target site counts where one indirect branch goes. It is TargetSlots pairs of words, each a count and then the
// vaddr.Out that it belongs to (0 while the slot is free). One more
// word counts the targets that found no slot or lie outside the image.
const (
	TargetSlots     = 7
	TargetSiteWords = 2*TargetSlots + 1
)

// The runtime's own memory. Both sizes are also in each runtime.asm.
const (
	ControlWords = 32
	PrivateSize  = 4096 + 1<<20
)

// RuntimeConfig describes an instrumented image to its runtime. The runtime finds where the image was loaded by comparing
// its own address with Addr, so it never needs the image's base, and the targets that it records count from that base too.
type RuntimeConfig struct {
	// Addr is where the runtime's code lies.
	Addr vaddr.Out
	// Library says that the start-up stub is DT_INIT, not the ELF entry point.
	Library bool
	// Next is the old entry point or DT_INIT. With 0 the stub returns. NextLacksMark says that an indirect jump there would fault.
	Next          vaddr.Out
	NextLacksMark bool
	// Indirect targets between ImageStart and ImageEnd are counted one by one, and all others together.
	ImageStart, ImageEnd vaddr.Out
	// Counters is zeroed private memory in whole pages: Plain words, then target sites. The first ControlWords are the
	// runtime's. PrivateSize more bytes follow, which never reach the file.
	Counters     vaddr.Out
	CountersSize uint32
	Plain        uint32
	// The counter file is the header padded to a page, the counters, and the description.
	Header, Description         vaddr.Out
	HeaderSize, DescriptionSize uint32
	FileName                    string
	// Dir holds the file unless $POSTLINK_COUNTERS is set. Empty means beside the image.
	Dir string
	// IgnoreEnvironment makes Dir final.
	IgnoreEnvironment bool
}

// RuntimeSize returns the length of the configured runtime, which depends only on the FileName and the Dir.
func (p *Probing) RuntimeSize(c *RuntimeConfig) int {
	return len(p.RuntimeCode) + len(c.FileName) + 1 + len(c.Dir) + 1
}

// RuntimeStart returns the address of the start-up stub.
func (p *Probing) RuntimeStart(c *RuntimeConfig) vaddr.Out {
	if c.Library {
		return vaddr.At(c.Addr, p.LibraryStart)
	}
	return vaddr.At(c.Addr, p.ProgramStart)
}

// Configure returns a runtime's code with the strings after it, and with the words that open it filled in.
func (c *RuntimeConfig) Configure(code string) []byte {
	out := []byte(code + c.FileName + "\x00" + c.Dir + "\x00")
	fileName := c.Addr + vaddr.Out(len(code))
	dir := vaddr.Add(fileName, uint32(len(c.FileName))+1)
	var library, useEnvironment uint32
	if c.Library {
		library = 1
	}
	if !c.IgnoreEnvironment {
		useEnvironment = 1
	}
	for i, parameter := range []uint32{
		uint32(c.Addr), uint32(c.ImageStart), uint32(c.ImageEnd), uint32(c.Counters), c.CountersSize, c.Plain,
		uint32(c.Header), c.HeaderSize, uint32(c.Description), c.DescriptionSize,
		uint32(fileName), uint32(dir), library, useEnvironment,
	} {
		binary.LittleEndian.PutUint64(out[8*i:], uint64(parameter))
	}
	return out
}
