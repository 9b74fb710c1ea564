package importtest

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/machines"
)

// Branch is a taken branch, at run-time addresses.
type Branch struct{ From, To uint64 }

// Bias is what valgrind adds to the program's addresses.
func (p *Program) Bias() uint64 {
	const positionIndependentBase = 0x108000
	if p.Image.Start == 0 {
		return positionIndependentBase
	}
	return 0
}

// Branches runs the program under valgrind and returns every branch that it
// took from its first instruction on. Test machines rarely record branches in hardware.
func (p *Program) Branches(t testing.TB, arguments ...string) []Branch {
	t.Helper()
	trace := Run(t, append([]string{"valgrind", "--tool=lackey", "--trace-mem=yes", "--vex-guest-chase=no", "--log-fd=1", p.Path}, arguments...)...)
	var branches []Branch
	var previous, next uint64
	for line := range strings.Lines(string(trace)) {
		instruction, ok := strings.CutPrefix(strings.TrimSpace(line), "I  ")
		if !ok {
			continue
		}
		start, length, _ := strings.Cut(instruction, ",")
		address, _ := strconv.ParseUint(start, 16, 64)
		size, _ := strconv.ParseUint(length, 10, 8)
		started := len(branches) > 0 || address-p.Bias() < p.Image.End
		if started && address != previous && (address != next || p.jumps(previous)) {
			branches = append(branches, Branch{previous, address})
		}
		previous, next = address, address+size
	}
	if len(branches) == 0 {
		t.Fatal("valgrind traced nothing in", p.Path)
	}
	return branches
}

// jumps reports whether the instruction at a run-time address is a taken branch even if it leads to the next.
func (p *Program) jumps(address uint64) bool {
	addr := p.Image.Inside(address - p.Bias())
	inst, ok := machines.Of(p.file).Decode(p.file.At(addr), addr)
	return ok && (inst.Flow == arch.Jump || inst.Flow == arch.IndirectJump)
}

func words(data []byte, values ...uint64) []byte {
	for _, v := range values {
		data = binary.LittleEndian.AppendUint64(data, v)
	}
	return data
}

// BranchRecording returns the perf.data that `perf record -j any` would write
// if each branch were in exactly one stack of depth entries.
func (p *Program) BranchRecording(branches []Branch, depth int) []byte {
	const userAny = 1<<0 | 1<<3
	var samples []Sample
	for stack := range slices.Chunk(branches, depth) {
		samples = append(samples, Sample{stack[len(stack)-1].To, stack})
	}
	return p.StackRecording(userAny, samples)
}

// Sample is an interrupted instruction with its branch stack, oldest first.
type Sample struct {
	IP    uint64
	Stack []Branch
}

// StackRecording returns a perf.data whose event has the given branch_sample_type.
func (p *Program) StackRecording(branchType uint64, samples []Sample) []byte {
	const (
		pid                  = 7<<32 | 7
		comm, sample, mmap2  = 3, 9, 10
		user, exec           = 2, 0x2000
		ipTIDTimeBranchStack = 1<<0 | 1<<1 | 1<<2 | 1<<11
		mmapCommIDAllMmap2   = 1<<8 | 1<<9 | 1<<18 | 1<<23
		hardwareIndex        = 1 << 17
		readExecutePrivate   = 2<<32 | 5
		predicted            = 2
		headerSize, attrSize = 104, 128
		page                 = 4096
	)
	var records []byte
	record := func(kind, misc uint64, body []byte) {
		records = append(words(records, kind|misc<<32|uint64(8+len(body))<<48), body...)
	}
	named := func(body []byte, name string) []byte {
		return words(append(append(body, name...), make([]byte, 8-len(name)%8)...), pid, 1)
	}
	record(comm, exec, named(words(nil, pid), "app"))
	for _, s := range p.Image.Code {
		slack := s.Offset % page
		size := (slack + s.Size + page - 1) &^ (page - 1)
		record(mmap2, user, named(words(nil, pid, p.Bias()+s.Address-slack, size, s.Offset-slack, 1, 1, 0, readExecutePrivate), p.Path))
	}
	for _, s := range samples {
		body := words(nil, s.IP, pid, 2, uint64(len(s.Stack)))
		if branchType&hardwareIndex != 0 {
			body = words(body, 0)
		}
		for _, b := range slices.Backward(s.Stack) {
			body = words(body, b.From, b.To, predicted)
		}
		record(sample, user, body)
	}
	const start = headerSize + attrSize + 16
	file := words([]byte("PERFILE2"), headerSize, attrSize+16, headerSize, attrSize+16, start, uint64(len(records)), 0, 0, 0, 0, 0, 0)
	file = words(file, attrSize<<32, 0, 1000, ipTIDTimeBranchStack, 0, mmapCommIDAllMmap2, 0, 0, 0, branchType)
	return append(append(file, make([]byte, start-len(file))...), records...)
}
