package arm64

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// A far branch goes through x16, which any call may change (AAPCS64, "Use of IP0 and IP1 by the linker"):
//
//	adrp x16, f
//	add  x16, x16, :lo12:f
//	br   x16
//
// With BTI, that faults unless f starts with a landing pad, which compilers leave out of a function that is only called
// by name. A return needs none, so `ret x16` takes the place of the branch. It is mispredicted, but right.

const farJumpSize = 3 * instSize

const (
	jumpThroughScratch, callThroughScratch, returnThroughScratch Inst = 0xd61f0200, 0xd63f0200, 0xd65f0200
	// linkPastNext is `adr x30, .+8`.
	linkPastNext Inst = 0x1000005e
)

func appendScratchAddress(out []byte) []byte {
	return appendInsts(out, opADRP|Inst(ip0), opAddImmediate.withRegisters(ip0, ip0, 0))
}

func (isa) AppendFarJump(out []byte, needsNoMark bool) []byte {
	if needsNoMark {
		return appendInsts(appendScratchAddress(out), returnThroughScratch)
	}
	return appendInsts(appendScratchAddress(out), jumpThroughScratch)
}

func (isa) AppendCallMark(out []byte) []byte { return appendInsts(out, btiC) }

func (isa) FarCall(needsNoMark bool) []byte {
	if needsNoMark {
		return appendInsts(appendScratchAddress(nil), linkPastNext, returnThroughScratch)
	}
	return appendInsts(appendScratchAddress(nil), callThroughScratch)
}

// ReadsScratch can be true only of assembly, which may break the convention between labels that no linker comes between.
func (isa) ReadsScratch(file *elffile.File, addr vaddr.In) bool {
	return readsBeforeWriting(file, addr, ip0)
}

// readsBeforeWriting looks a little way along all paths from addr for one that reads a register before it writes it.
func readsBeforeWriting(file *elffile.File, addr vaddr.In, r Reg) bool {
	const mostSteps = 256
	var room [mostSteps + 1]vaddr.In
	pending := append(room[:0], addr)
	for n, steps := 0, 0; n < len(pending); n++ {
		for addr, code := pending[n], file.At(pending[n]); len(code) >= instSize && steps < mostSteps; addr, code = addr+instSize, code[instSize:] {
			steps++
			word := instAt(code)
			reads, writes := word.registers()
			if reads.Has(r) {
				return true
			}
			flow, _ := word.flow()
			if target := word.target(addr); (flow == arch.Jump || flow == arch.CondJump) && !slices.Contains(pending, target) {
				pending = append(pending, target)
			}
			if writes.Has(r) || flow != arch.Next && flow != arch.CondJump {
				break
			}
		}
	}
	return false
}

func (isa) Checks(file *elffile.File) (marks, returns bool) {
	// GNU_PROPERTY_AARCH64_FEATURE_1_AND, and its bits for BTI and the guarded control stack.
	const features, bti, gcs = 0xc0000000, 1, 4
	bits := file.Property(features)
	return bits&bti != 0, bits&gcs != 0
}
