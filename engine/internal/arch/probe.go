package arch

import (
	"github.com/postlink/postlink/engine/internal/base/vaddr"
	"github.com/postlink/postlink/engine/internal/elffile"
)

// ScratchFate is what becomes of the values in Probing.Scratch. The later a fate is listed, the more reason there is to keep them.
type ScratchFate uint8

const (
	// Overwritten says that all are written before any is read.
	Overwritten ScratchFate = iota
	// Returned says that the function returns with some of them unread.
	Returned
	// MayBeRead says that the code can't be followed far enough to tell.
	MayBeRead
	// SeenRead says that an instruction reads one.
	SeenRead
)

// Prober writes the code that counts: the probes among a program's instructions, and the runtime that they call.
// Package instrument says where they go. The methods that take a Decoder refer to its instructions by their positions.
type Prober interface {
	// Effect returns what instruction i may read, and what it surely overwrites. A callee's own uses are not counted.
	Effect(d Decoder, i int) (reads, kills Live)
	// CountingSaves reports whether a probe that counts must save something, which is slow.
	CountingSaves(live Live) bool
	// FitsGate reports whether a gate, which saves nothing that may be live, can stand there.
	FitsGate(live Live) bool
	// FollowScratch says what the code from addr on does with what it finds in Scratch.
	FollowScratch(file *elffile.File, addr vaddr.In) ScratchFate
	// OnlyCompares reports whether instruction i leaves no result but what it kills.
	OnlyCompares(d Decoder, i int) bool
	// HasLargeFrame reports whether the listed function may take so much stack that GoProbes have no room.
	HasLargeFrame(d Decoder) bool
	// NamedByFrame returns what must be kept for unwind rules that read some registers, given by their DWARF numbers.
	NamedByFrame(registers uint64) Live

	// AppendCount appends code that adds one to a counter, and changes nothing that is live.
	AppendCount(out ProbeCode, s ProbeStyle, live Live) ProbeCode
	// AppendRecordTarget appends code that counts the target of the indirect call or jump i in a site. Unless it
	// is careful, it may change what the ABI lets a call change. It reports false if it can't.
	AppendRecordTarget(out ProbeCode, s ProbeStyle, d Decoder, i int, careful bool) (ProbeCode, bool)
	// AppendGate appends a part of a gate, and returns the condition of its jump.
	AppendGate(out ProbeCode, s ProbeStyle, part GatePart, at GatePlace) (ProbeCode, Cond)
	// AppendMark appends the mark for a stub that indirect branches enter in place of instruction i, which IsBranchMark.
	AppendMark(out []byte, d Decoder, i int) []byte
	// AppendStackSteps appends the steps of the probe made of code, which starts at offset. Most probes have none.
	AppendStackSteps(steps []StackStep, code []byte, offset vaddr.Offset) []StackStep

	// RuntimeAddress returns where a probe's link to the runtime leads.
	RuntimeAddress(c *RuntimeConfig, kind LinkKind) vaddr.Out
	// Runtime returns the position-independent code that instrumented code runs on.
	Runtime(c *RuntimeConfig) []byte
}

// Probing is a Prober with its constants.
type Probing struct {
	Prober
	// All is everything that can be live. Scratch is the part that the ABI lets no function pass to another.
	All, Scratch Live
	// GoOnly is the part that only GoProbes may change. GoPassed is what Go code may pass to a callee or a caller.
	GoOnly, GoPassed Live
	// ScratchIsShortLived says that most code overwrites Scratch at once, so that its uses can be followed through the whole program.
	ScratchIsShortLived bool
	// CountsInBytes says that a probe updates only the lowest byte of a counter. See package counters.
	CountsInBytes bool
	// LinkField is the field of every Link.
	LinkField Field
	// DetourOf returns the detour of a probe that has a LinkDetour.
	DetourOf func(probe []byte) Detour
	// RuntimeCode is the runtime before it is configured. ProgramStart and LibraryStart are its start-up stubs.
	RuntimeCode                string
	ProgramStart, LibraryStart vaddr.Offset
	// RuntimeFrames is the runtime's .eh_frame, linked as if it lay at the same address as the code.
	RuntimeFrames string
}

// Live is a set of the things that probes would like to change: flags on x86-64, and general registers on AArch64.
type Live uint32

// ProbeStyle says what a probe may use to keep the machine's state.
type ProbeStyle uint8

const (
	// NativeProbes use the stack, below any red zone.
	NativeProbes ProbeStyle = iota
	// GoProbes use spare registers, and no more stack than the probed instruction.
	GoProbes
)

// ProbeCode is the code of some probes, with their links.
type ProbeCode struct {
	Code  []byte
	Links []Link
}

// Since returns what has been appended to earlier.
func (c ProbeCode) Since(earlier ProbeCode) ProbeCode {
	return ProbeCode{c.Code[len(earlier.Code):], c.Links[len(earlier.Links):]}
}

// Detour is the seldom run part of a probe. It may lie anywhere in the same fragment, and its last link is its LinkBack.
type Detour struct {
	ProbeCode
	// Entry is where in the detour the probe's LinkDetour leads, and Back where in the probe the LinkBack does.
	Entry, Back vaddr.Offset
}

// Link is a field of a probe.
type Link struct {
	// Offset is where the field starts in the probe. Trailing is how many bytes of its instruction follow it, if it counts from there.
	Offset, Trailing uint8
	To               LinkKind
}

// LinkKind says what a field of a probe refers to.
type LinkKind uint8

const (
	// LinkCounter is the probe's counter, LinkSite the first word of its target site, and LinkFirstTarget the second.
	LinkCounter LinkKind = iota
	LinkSite
	LinkFirstTarget
	// LinkOriginal is what the probed instruction's relative operand refers to.
	LinkOriginal
	// LinkDetour leads into the probe's detour, and LinkBack from there into the probe.
	LinkDetour
	LinkBack

	// The others belong to the runtime.

	// LinkRecorder is the recorder of targets. Careful probes call LinkCarefulRecorder, and GoProbes LinkGoRecorder.
	LinkRecorder
	LinkCarefulRecorder
	LinkGoRecorder
	// LinkTicker is the routine that gates call now and then, and LinkGoTicker the one for GoProbes.
	LinkTicker
	LinkGoTicker
	// LinkMode is the byte that is not zero while threads take turns to count, and LinkWaits leads to their table.
	LinkMode
	LinkWaits
	// LinkBase holds the address of the image's base.
	LinkBase
)

// GatePart is one run of a gate's code, which closes with at most one conditional jump. Package instrument says what gates
// are for, and joins the parts.
type GatePart uint8

const (
	// GateTest jumps if threads are taking turns to count.
	GateTest GatePart = iota
	// GateCount counts a pass, and jumps if the runtime is due to look at the gate.
	GateCount
	// GateWait counts down this thread's wait, and jumps if that is over or it has its turn.
	GateWait
	// GateTurn follows that jump, and jumps if the thread has its turn.
	GateTurn
	// GateAsk tells a GateTick after it that the pass has not been counted. It has no jump.
	GateAsk
	// GateTick calls the runtime, and jumps if the pass has been counted.
	GateTick
)

// GatePlace is the block that a gate stands before.
type GatePlace struct {
	// The block has the Decoder's instructions from First up to End.
	Decoder    Decoder
	First, End int
	Live       Live
	// FrameReads has the registers that the function's unwind rules read, by their DWARF numbers.
	FrameReads uint64
}

// StackStep says how a probe has changed the machine's state, from Offset up to its next step. A signal may arrive
// in the middle of a probe, and its handler may unwind the stack.
type StackStep struct {
	Offset vaddr.Offset
	// Depth is how far the stack pointer lies below its value before the probe.
	Depth uint8
	// Saved has the DWARF numbers of the registers whose values lie in the words from the top of the stack on.
	Saved string
}

// IsLast reports whether the state is again as it was before the probe.
func (s StackStep) IsLast() bool { return s.Depth == 0 }
