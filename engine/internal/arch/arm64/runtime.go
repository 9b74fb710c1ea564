package arm64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

//go:generate go run ../runtime_generate.go -- arm64 runtime_code.go

func (prober) RuntimeAddress(c *arch.RuntimeConfig, kind arch.LinkKind) vaddr.Out {
	switch kind {
	case arch.LinkMode:
		return c.Counters
	case arch.LinkWaits:
		return vaddr.Add(c.Counters, c.CountersSize+pageSize)
	case arch.LinkTicker:
		return c.Addr + runtimeTicker
	case arch.LinkGoTicker:
		return c.Addr + runtimeGoTicker
	case arch.LinkGoRecorder:
		return c.Addr + runtimeGoRecorder
	}
	return c.Addr + runtimeRecorder
}

func (prober) Runtime(c *arch.RuntimeConfig) []byte {
	code, leave := c.Configure(runtimeCode), vaddr.Out(runtimeProgramLeave)
	if c.Library {
		leave = runtimeLibraryLeave
	}
	switch distance := int32(c.Next - (c.Addr + leave)); {
	case c.Next == 0:
	case reaches(distance, 26):
		isa{}.AppendJump(code[:leave], distance, instSize)
	default:
		isa{}.AppendFarJump(code[:leave], c.NextLacksMark)
		isa{}.WriteBits(pairField, code[leave:], c.Addr+leave, c.Next)
	}
	return code
}
