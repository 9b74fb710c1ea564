package amd64

import (
	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

//go:generate go run ../runtime_generate.go -- amd64 runtime_code.go

func (prober) RuntimeAddress(c *arch.RuntimeConfig, kind arch.LinkKind) vaddr.Out {
	switch kind {
	case arch.LinkMode:
		return c.Counters
	case arch.LinkWaits:
		return vaddr.Add(c.Counters, c.CountersSize)
	case arch.LinkBase:
		return vaddr.Add(c.Counters, c.CountersSize+16)
	}
	return c.Addr + [...]vaddr.Out{
		arch.LinkRecorder: runtimeRecorder, arch.LinkCarefulRecorder: runtimeCarefulRecorder, arch.LinkGoRecorder: runtimeGoRecorder,
		arch.LinkTicker: runtimeTicker, arch.LinkGoTicker: runtimeGoTicker,
	}[kind]
}

func (prober) Runtime(c *arch.RuntimeConfig) []byte {
	code := c.Configure(runtimeCode)
	if c.Next != 0 {
		for _, leave := range []vaddr.Out{runtimeProgramLeave, runtimeLibraryLeave} {
			copy(code[leave:], AppendJump(nil, int32(c.Next-(c.Addr+leave+NearJumpSize)), false))
		}
	}
	return code
}
