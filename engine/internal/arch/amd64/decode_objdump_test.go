package amd64

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"iter"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestDecodeAgreesWithObjdumpOnBinaries(t *testing.T) {
	paths := filepath.SplitList(os.Getenv("POSTLINK_TEST_BINARIES"))
	for _, name := range []string{"libc.so.6", "libm.so.6", "libstdc++.so.6"} {
		paths = append(paths, systemLibrary(t, name))
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			compareWithObjdump(t, objdumpListing(t, "objdump", "-d", path), 10000)
		})
	}
}

func TestDecodeAgreesWithObjdumpOnRareEncodings(t *testing.T) {
	object := filepath.Join(t.TempDir(), "rare.o")
	toolOutput(t, "as", "-o", object, "testdata/rare_encodings.s")
	if invalid := compareWithObjdump(t, objdumpListing(t, "objdump", "-d", object), 100); invalid != 0 {
		t.Errorf("objdump could not read %d instructions", invalid)
	}
}

func TestDecodeAgreesWithObjdumpOnEveryOpcode(t *testing.T) {
	compareSweepWithObjdump(t, "objdump", sweepOpcodes(), 30000)
}

func compareSweepWithObjdump(t *testing.T, objdump string, slots [][]byte, atLeast int) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sweep")
	if err := os.WriteFile(path, slices.Concat(slots...), 0o600); err != nil {
		t.Fatal(err)
	}
	seen := 0
	compareWithObjdump(t, func(yield func(listedInst) bool) {
		for l := range objdumpListing(t, objdump, "-D", "-b", "binary", "-m", "i386:x86-64", path) {
			if l.address%sweepSlotSize != 0 {
				continue
			}
			seen++
			var inst Inst
			if !l.valid() && Decode(slots[l.address/sweepSlotSize], &inst) && inst.opcodeMap == mapOneByte && inst.opcode&0xf8 != 0xd8 {
				t.Errorf("% x: decoded, but objdump says %s", l.code, l.text)
			}
			if !yield(l) {
				return
			}
		}
	}, atLeast)
	if seen != len(slots) {
		t.Errorf("objdump listed %d of %d samples", seen, len(slots))
	}
}

// compareWithObjdump checks all that objdump can read, and returns how much it cannot.
func compareWithObjdump(t *testing.T, listing iter.Seq[listedInst], atLeast int) (invalid int) {
	t.Helper()
	compared, wrong := 0, 0
	for l := range listing {
		if !l.valid() {
			invalid++
			continue
		}
		compared++
		if problem := l.disagreement(); problem != "" {
			if wrong++; wrong <= 40 {
				t.Errorf("%x: % x (%s): %s", l.address, l.code, l.text, problem)
			}
		}
	}
	t.Logf("%d instructions compared, %d differ; %d invalid to objdump", compared, wrong, invalid)
	if compared < atLeast {
		t.Errorf("compared %d instructions, want at least %d", compared, atLeast)
	}
	return invalid
}

// listedInst is a line of objdump's output in Intel syntax.
type listedInst struct {
	address  uint64
	code     []byte
	text     string
	prefixes []string
	mnemonic string
	operands []string
	comment  string
}

func objdumpListing(t *testing.T, objdump string, args ...string) iter.Seq[listedInst] {
	return func(yield func(listedInst) bool) {
		cmd := exec.CommandContext(t.Context(), objdump, append([]string{"-z", "-Mintel", "--insn-width=16"}, args...)...)
		cmd.Stderr = os.Stderr
		stdout, err := cmd.StdoutPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		lines := bufio.NewScanner(stdout)
		lines.Buffer(nil, 1<<24)
		for lines.Scan() {
			if l, ok := parseListedInst(lines.Text()); ok && !yield(l) {
				return
			}
		}
		if err := lines.Err(); err != nil {
			t.Fatal(err)
		}
		if err := cmd.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}

// unparsed matches the payload of REX2, and the default flags of ccmp.
var unparsed = regexp.MustCompile(`\{(rex2|dfv)[^}]*\}`)

func parseListedInst(line string) (l listedInst, ok bool) {
	fields := strings.SplitN(line, "\t", 3)
	if len(fields) != 3 {
		return l, false
	}
	address, addressErr := strconv.ParseUint(strings.Trim(fields[0], " :"), 16, 64)
	code, codeErr := hex.DecodeString(strings.ReplaceAll(fields[1], " ", ""))
	if addressErr != nil || codeErr != nil {
		return l, false
	}
	if len(code) > 1 && code[0] == 0x9b { // objdump joins fwait to the next instruction
		address, code = address+1, code[1:]
	}
	l.address, l.code = address, code
	l.text, _, _ = strings.Cut(fields[2], " <")
	text, comment, _ := strings.Cut(l.text, "# ")
	l.comment = comment
	words := strings.Fields(unparsed.ReplaceAllString(text, ""))
	for len(words) > 0 && (strings.HasPrefix(words[0], "rex") || oneOf(words[0],
		"data16 addr32 cs ds es ss fs gs lock rep repz repnz bnd notrack xacquire xrelease {vex} {evex} {nf}")) {
		l.prefixes, words = append(l.prefixes, words[0]), words[1:]
	}
	if len(words) > 0 {
		l.mnemonic, l.operands = words[0], strings.Split(strings.Join(words[1:], " "), ",")
	}
	return l, true
}

func (l *listedInst) valid() bool {
	// In data, objdump accepts REX before VEX, which processors do not.
	if len(l.code) > 1 && l.code[0]&0xf0 == 0x40 && l.code[1]&0xfe == 0xc4 {
		return false
	}
	// Nor do they take pop2 of memory.
	if strings.HasPrefix(l.mnemonic, "pop2") && l.memoryOperand() >= 0 {
		return false
	}
	return l.mnemonic != "" && !oneOf(l.mnemonic, ".byte udb") && !strings.Contains(l.text, "bad)") && !strings.Contains(l.text, "bad}")
}

func (l *listedInst) disagreement() string {
	var inst, exact, cut Inst
	if !Decode(append(slices.Clip(l.code), bytes.Repeat([]byte{0xff}, MaxInstSize)...), &inst) {
		return "not decoded"
	}
	switch {
	case int(inst.Len) != len(l.code):
		return fmt.Sprint("length ", inst.Len)
	case !Decode(l.code, &exact) || exact != inst:
		return "decodes differently at the end of the code"
	case Decode(l.code[:len(l.code)-1], &cut):
		return "decodes when cut short"
	}
	for _, check := range []func(*Inst) string{l.checkFlow, l.checkMemory, l.checkAccess, l.checkWrites, l.checkFlags} {
		if problem := check(&inst); problem != "" {
			return problem
		}
	}
	return ""
}

const conditionNames = "o no b ae e ne be a s ns p np l ge le g"

func (l *listedInst) checkFlow(inst *Inst) string {
	target, err := strconv.ParseUint(strings.TrimPrefix(l.operands[0], "0x"), 16, 64)
	direct := err == nil && l.mnemonic != "jmpabs" && (l.mnemonic[0] == 'j' || hasAnyPrefix(l.mnemonic, "call loop xbegin"))
	want := l.flow(direct)
	if want != Next && want != Trap && inst.narrow() {
		want = OddBranch
	}
	got := l.address + uint64(inst.Len) + uint64(inst.Imm(l.code))
	if inst.ImmSize == 2 {
		got, target = got&0xffff, target&0xffff
	}
	switch {
	case inst.Flow != want:
		return fmt.Sprint("flow ", inst.Flow)
	case inst.IsDirectBranch() != direct:
		return "IsDirectBranch is wrong"
	case direct && got != target:
		return fmt.Sprintf("target %x", got)
	case want == CondJump && l.mnemonic[1:] != strings.Fields(conditionNames)[inst.Cond()] && !strings.Contains(l.mnemonic, ","):
		return fmt.Sprint("condition ", inst.Cond())
	case inst.IsEndBranch() != (l.mnemonic == "endbr64"):
		return "IsEndBranch is wrong"
	case inst.IsNop() && !oneOf(l.mnemonic, "nop xchg"):
		return "taken for a NOP"
	}
	return ""
}

func (l *listedInst) flow(direct bool) Flow {
	switch m := l.mnemonic; {
	case hasAnyPrefix(m, "loop jrcxz jecxz xbegin retf iret uiret sysret sysexit sysenter rsm"),
		hasAnyPrefix(m, "call jmp") && hasAnyPrefix(l.operands[0], "FWORD DWORD"):
		return OddBranch
	case strings.HasPrefix(m, "call") && direct:
		return Call
	case strings.HasPrefix(m, "call"):
		return IndirectCall
	case strings.HasPrefix(m, "jmp") && direct:
		return Jump
	case strings.HasPrefix(m, "jmp"):
		return IndirectJump
	case m[0] == 'j':
		return CondJump
	case strings.HasPrefix(m, "ret"):
		return Return
	case oneOf(m, "ud0 ud1 ud2 hlt"):
		return Trap
	}
	return Next
}

// memoryOperand returns the position of the first memory operand, or -1.
func (l *listedInst) memoryOperand() int {
	return slices.IndexFunc(l.operands, func(o string) bool { return strings.ContainsAny(o, "[:") })
}

func (l *listedInst) checkMemory(inst *Inst) string {
	relative := strings.Contains(l.text, "[rip") || strings.Contains(l.text, "[eip")
	if inst.RIPRelative() != relative {
		return "RIPRelative is wrong"
	}
	if got := l.address + uint64(inst.Len) + uint64(inst.Disp(l.code)); relative && strings.TrimPrefix(l.comment, "0x") != fmt.Sprintf("%x", got) {
		return fmt.Sprintf("refers to %x", got)
	}
	got, ok := inst.Memory(l.code)
	position := l.memoryOperand()
	if position < 0 {
		if ok {
			return "has a memory operand"
		}
		return ""
	}
	want, describable := parseListedMemory(l.operands[position])
	want.Segment = want.Segment || slices.Contains(l.prefixes, "fs") || slices.Contains(l.prefixes, "gs")
	excused := !describable || inst.has(prefix67) || inst.DispSize == 1 && mapEVEX0F <= inst.opcodeMap && inst.opcodeMap <= mapEVEX6 ||
		oneOf(l.mnemonic, "movs cmps stos lods scas ins outs xlat")
	if ok && (got != want || !describable) || !ok && !excused {
		return fmt.Sprintf("memory %+v, %v", got, ok)
	}
	return ""
}

func parseListedMemory(operand string) (m Memory, describable bool) {
	m = Memory{Base: NoReg, Index: NoReg, Scale: 1, Segment: strings.Contains(operand, "fs:") || strings.Contains(operand, "gs:")}
	sum, _, _ := strings.Cut(operand[strings.LastIndexAny(operand, "[:")+1:], "]")
	for term := range strings.SplitSeq(strings.ReplaceAll(sum, "-", "+-"), "+") {
		name, scale, scaled := strings.Cut(term, "*")
		reg, isReg := listedRegisters[name]
		number, err := strconv.ParseUint(strings.TrimPrefix(term, "-"), 0, 64)
		switch {
		case name == "riz":
		case name == "rip":
			m.RIP = true
		case isReg && scaled:
			m.Index, m.Scale = reg, scale[0]-'0'
		case isReg:
			m.Base = reg
		case err != nil:
			return m, false
		case term[0] == '-':
			m.Disp = -int64(number)
		default:
			m.Disp = int64(number)
		}
	}
	return m, true
}

// readsFirstOperand reports whether an instruction breaks the rule that the destination comes first.
func (l *listedInst) readsFirstOperand() bool {
	return oneOf(l.mnemonic, "cmp cmps test bt mul div idiv out outs scas xlat") || l.mnemonic == "imul" && len(l.operands) == 1 ||
		hasAnyPrefix(l.mnemonic, "ccmp ctest lkgs uwrmsr wrmsr push call jmp nop ud prefetch clflush cldemote ldmxcsr vldmxcsr fxrstor xrstor "+
			"fld fild fbld frstor fadd fiadd fsub fisub fmul fimul fdiv fidiv fcom ficom vgatherpf vscatterpf ldtilecfg "+
			"lldt ltr verr verw lgdt lidt lmsw invlpg wrfsbase wrgsbase ptwrite incssp umonitor umwait tpause senduipi "+
			"vmptrld vmclear vmxon vmwrite invept invvpid invpcid llwpcb lwp aesencwide aesdecwide bnd")
}

func (l *listedInst) checkAccess(inst *Inst) string {
	position := l.memoryOperand()
	want := Read
	switch {
	case inst.operation().implied == allRegs, hasAnyPrefix(l.mnemonic, "bnd cldemote clwb clrssbsy maskmov vmaskmovdqu"):
		return ""
	case position < 0, oneOf(l.mnemonic, "lea ud0 ud1"):
		want = NoAccess
	case l.mnemonic == "nop" && inst.opcode != 0x18:
		want = NoAccess
	case position == 0 && !l.readsFirstOperand():
		want = Write
	}
	if got := inst.Access(); got != want {
		return fmt.Sprint("access ", got)
	}
	return ""
}

func (l *listedInst) checkWrites(inst *Inst) string {
	var named RegSet
	destinations := l.operands[:1]
	switch {
	case l.mnemonic == "pause" && inst.base(0) != RAX: // an exchange with r8 on some processors
		return ""
	case l.mnemonic == "nop" && inst.opcode == 0x90 && inst.rex&rexB4 != 0: // objdump misreads the exchange with r16
		return ""
	case inst.IsNop(), l.readsFirstOperand():
		destinations = nil
	case oneOf(l.mnemonic, "xchg xadd mulx pop2 pop2p"), strings.HasPrefix(l.mnemonic, "cmp") && strings.HasSuffix(l.mnemonic, "xadd"):
		destinations = l.operands[:min(2, len(l.operands))]
	}
	for _, operand := range destinations {
		operand, _, _ = strings.Cut(operand, "{")
		if reg, ok := listedRegisters[operand]; ok {
			named |= regSet(reg)
		}
	}
	// Implied registers are checked on the processor.
	got, implied := inst.Writes(l.code), inst.operation().implied
	if inst.operation().traits&repeatable != 0 {
		implied |= regSet(RCX)
	}
	if named&^got != 0 || got&^implied&^named != 0 {
		return fmt.Sprintf("writes %032b", got)
	}
	return ""
}

func (l *listedInst) checkFlags(inst *Inst) string {
	reads, kills := inst.Flags(l.code)
	if kills != 0 && slices.Contains(l.prefixes, "{nf}") {
		return "kills flags"
	}
	if reads == 0 && (hasAnyPrefix(l.mnemonic, "ccmp ctest cfcmov cmov fcmov set adc adox sbb rcl rcr pushf lahf cmc loope loopne syscall") ||
		inst.Flow == CondJump) {
		return "reads no flags"
	}
	return ""
}

var listedRegisters = func() map[string]Reg {
	regs := map[string]Reg{"ah": RAX, "ch": RCX, "dh": RDX, "bh": RBX}
	for n, name := range strings.Fields("ax cx dx bx sp bp si di") {
		for _, spelling := range []string{name, "e" + name, "r" + name, strings.TrimSuffix(name, "x") + "l"} {
			regs[spelling] = Reg(n)
		}
		for _, suffix := range []string{"", "d", "w", "b"} {
			for high := n + 8; high < int(NoReg); high += 8 {
				regs[fmt.Sprint("r", high, suffix)] = Reg(high)
			}
		}
	}
	return regs
}()

func oneOf(word, list string) bool {
	for candidate := range strings.SplitSeq(list, " ") {
		if word == candidate {
			return true
		}
	}
	return false
}

func hasAnyPrefix(word, list string) bool {
	for prefix := range strings.SplitSeq(list, " ") {
		if strings.HasPrefix(word, prefix) {
			return true
		}
	}
	return false
}

func systemLibrary(t testing.TB, name string) string {
	t.Helper()
	return strings.TrimSpace(toolOutput(t, "gcc", "-print-file-name="+name))
}

func toolOutput(t testing.TB, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return string(out)
}
