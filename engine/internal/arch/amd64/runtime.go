package amd64

import (
	"encoding/binary"

	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

//go:generate go run runtime_generate.go -- runtime_code.go

// RuntimeConfig describes an instrumented image to its runtime. The runtime finds where the image was loaded by comparing
// its own address with Addr, so it never needs the image's base, and the targets that it records count from that base too.
type RuntimeConfig struct {
	// Addr is where the runtime's code lies.
	Addr vaddr.Out
	// Library says that the start-up stub is DT_INIT, not the ELF entry point.
	Library bool
	// Next is the old entry point or DT_INIT. With 0 the stub returns.
	Next vaddr.Out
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

// The runtime's own memory. Both sizes are also in runtime.asm.
const (
	ControlWords = 32
	PrivateSize  = 4096 + 1<<20
)

// RuntimeSize is the length of Runtime's code. It depends only on FileName and Dir.
func RuntimeSize(c RuntimeConfig) int {
	return len(runtimeCode) + len(c.FileName) + 1 + len(c.Dir) + 1
}

// Start returns the address of the start-up stub.
func (c *RuntimeConfig) Start() vaddr.Out {
	if c.Library {
		return c.Addr + runtimeLibraryStart
	}
	return c.Addr + runtimeProgramStart
}

// Address returns where a probe's link to the runtime leads.
func (c *RuntimeConfig) Address(kind LinkKind) vaddr.Out {
	switch kind {
	case LinkMode:
		return c.Counters
	case LinkWaits:
		return vaddr.Add(c.Counters, c.CountersSize)
	case LinkBase:
		return vaddr.Add(c.Counters, c.CountersSize+16)
	}
	return c.Addr + [...]vaddr.Out{
		LinkRecorder: runtimeRecorder, LinkCarefulRecorder: runtimeCarefulRecorder, LinkGoRecorder: runtimeGoRecorder,
		LinkTicker: runtimeTicker, LinkGoTicker: runtimeGoTicker,
	}[kind]
}

// Runtime returns the position-independent code that instrumented code runs on.
func Runtime(c RuntimeConfig) []byte {
	code := []byte(runtimeCode + c.FileName + "\x00" + c.Dir + "\x00")
	fileName := c.Addr + vaddr.Out(len(runtimeCode))
	dir := vaddr.Add(fileName, uint32(len(c.FileName))+1)
	var library, useEnvironment uint32
	if c.Library {
		library = 1
	}
	if !c.IgnoreEnvironment {
		useEnvironment = 1
	}
	// In the order of the words that open runtime.asm.
	for i, parameter := range []uint32{
		uint32(c.Addr), uint32(c.ImageStart), uint32(c.ImageEnd), uint32(c.Counters), c.CountersSize, c.Plain,
		uint32(c.Header), c.HeaderSize, uint32(c.Description), c.DescriptionSize,
		uint32(fileName), uint32(dir), library, useEnvironment,
	} {
		binary.LittleEndian.PutUint64(code[8*i:], uint64(parameter))
	}
	if c.Next != 0 {
		for _, leave := range []vaddr.Out{runtimeProgramLeave, runtimeLibraryLeave} {
			copy(code[leave:], AppendJump(nil, int32(c.Next-(c.Addr+leave+NearJumpSize)), false))
		}
	}
	return code
}
