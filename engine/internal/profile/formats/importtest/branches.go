package importtest

import (
	"debug/elf"
	"encoding/binary"
	"iter"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/arch/machines"
)

// Branch is a taken branch, at run-time addresses.
type Branch struct{ From, To uint64 }

func (p *Program) isEmulated() bool { return elf.Machine(p.file.Header.Machine) == elf.EM_AARCH64 }

// Bias is what valgrind or QEMU adds to the program's addresses.
func (p *Program) Bias() uint64 {
	const valgrindBase, qemuBase = 0x108000, 0x5500000000
	switch {
	case p.Image.Start != 0:
		return 0
	case p.isEmulated():
		return qemuBase
	}
	return valgrindBase
}

// trace runs the program, and yields the address and the size of each instruction that it executed.
func (p *Program) trace(t testing.TB, arguments []string) iter.Seq2[uint64, uint64] {
	t.Helper()
	tracer := "valgrind --tool=lackey --trace-mem=yes --vex-guest-chase=no --log-fd=1"
	if p.isEmulated() {
		tracer = "qemu-aarch64 -L /usr/aarch64-linux-gnu -singlestep -d exec,nochain -D /dev/stdout"
	}
	log := Run(t, slices.Concat(strings.Fields(tracer), []string{p.Path}, arguments)...)
	return func(yield func(address, size uint64) bool) {
		for line := range strings.Lines(string(log)) {
			// A line is "I  ADDRESS,SIZE", or "Trace 0: HOST [BASE/ADDRESS/FLAGS/FLAGS]".
			instruction, ok := strings.CutPrefix(strings.TrimSpace(line), "I  ")
			start, length, _ := strings.Cut(instruction, ",")
			if strings.HasPrefix(line, "Trace ") {
				start, length, ok = strings.Split(line, "/")[1], "4", true
			}
			address, _ := strconv.ParseUint(start, 16, 64)
			size, _ := strconv.ParseUint(length, 10, 8)
			if ok && !yield(address, size) {
				return
			}
		}
	}
}

// Branches runs the program under valgrind or QEMU, and returns every branch that it
// took from its first instruction on. Test machines rarely record branches in hardware.
func (p *Program) Branches(t testing.TB, arguments ...string) []Branch {
	t.Helper()
	var branches []Branch
	var previous, next uint64
	for address, size := range p.trace(t, arguments) {
		started := len(branches) > 0 || address-p.Bias() < p.Image.End
		if started && address != previous && (address != next || p.jumps(previous)) {
			branches = append(branches, Branch{previous, address})
		}
		previous, next = address, address+size
	}
	if len(branches) == 0 {
		t.Fatal("nothing was traced in", p.Path)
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
	)
	page := p.PageSize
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
