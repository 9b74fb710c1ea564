package arm64

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
	"github.com/postlink/postlink/engine/internal/base/vaddr"
)

// listed is an instruction as a disassembler prints it.
type listed struct {
	addr               vaddr.In
	word               Inst
	mnemonic, operands string
}

func disassemble(t *testing.T, command ...string) (list []listed) {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).Output()
	if err != nil {
		t.Fatalf("%v: %v", command, err)
	}
	for lines := bufio.NewScanner(bytes.NewReader(out)); lines.Scan(); {
		line, _, _ := strings.Cut(lines.Text(), "//")
		fields := strings.Fields(line)
		if len(fields) < 3 || !strings.HasSuffix(fields[0], ":") || len(fields[1]) != 8 {
			continue
		}
		addr, _ := strconv.ParseUint(strings.TrimSuffix(fields[0], ":"), 16, 32)
		word, err := strconv.ParseUint(fields[1], 16, 32)
		operands, _, _ := strings.Cut(strings.Join(fields[3:], " "), " <")
		if err == nil && fields[2][0] != '.' && fields[2][0] != '<' {
			list = append(list, listed{vaddr.In(addr), Inst(word), fields[2], operands})
		}
	}
	return list
}

var (
	generalRegister = regexp.MustCompile(`\b(?:[xw](\d+)|w?sp)\b`)
	codeAddress     = regexp.MustCompile(`(?:^|, )(?:0x)?([0-9a-f]+)$`)
	writtenBase     = regexp.MustCompile(`\[(x\d+|sp)[^\]]*\](?:!|, )`)
	// These read their first operand, and don't write it.
	readsFirst = regexp.MustCompile(`^(st[^lxzgt6]|stl(r|ur|[^x])|stg|stz|stt?r|sttp|sttn|st64b$|cmp|cmn|ccm|tst|cb|tb|br|blr|ret|setf|rmif|cterm|wf|gcs|rcw|ld(add|clr|eor|set|[su]m|t|f|bf)|swp|tr|ap)`)
)

func registerOf(name string) Reg {
	number, err := strconv.Atoi(name[1:])
	if err != nil {
		return sp
	}
	return Reg(number)
}

func (l *listed) flow() arch.Flow {
	switch m := l.mnemonic; {
	case m == "b":
		return arch.Jump
	case m == "bl":
		return arch.Call
	case strings.Contains(m, "sppc"), m == "pacm", strings.HasPrefix(m, "eret"), m == "drps", strings.HasSuffix(m, ".al"), strings.HasSuffix(m, ".nv"), strings.HasSuffix(m, "171615"):
		return arch.OddBranch
	case strings.HasPrefix(m, "b."), strings.HasPrefix(m, "bc."), slices.Contains([]string{"cbz", "cbnz", "tbz", "tbnz"}, m):
		return arch.CondJump
	case strings.HasPrefix(m, "blr"):
		return arch.IndirectCall
	case m == "br", strings.HasPrefix(m, "bra"):
		return arch.IndirectJump
	case strings.HasPrefix(m, "ret"):
		return arch.Return
	case slices.Contains([]string{"brk", "hlt", "udf", "tcancel"}, m), strings.HasPrefix(m, "dcps"):
		return arch.Trap
	}
	return arch.Next
}

// fault says how the decoder disagrees with the disassembler, if it does.
func (l *listed) fault() string {
	word := l.word
	if flow, ok := word.flow(); !ok || flow != l.flow() {
		return "has another flow"
	}
	_, isRelative := word.distance()
	printed := codeAddress.FindStringSubmatch(l.operands)
	if isRelative || word.isADRP() {
		target, _ := strconv.ParseUint(printed[1], 16, 64)
		if word.isADRP() {
			target = min(target, vaddr.Limit)
		}
		if vaddr.In(target) != word.target(l.addr) {
			return "has another target"
		}
	} else if printed != nil && len(printed[1]) > 4 && l.flow() != arch.OddBranch {
		return "holds an address"
	}
	if l.flow() == arch.OddBranch {
		return ""
	}
	reads, writes := word.registers()
	for n, at := range generalRegister.FindAllStringIndex(l.operands, -1) {
		r := registerOf(l.operands[at[0]:at[1]])
		isFirst := n == 0 && at[0] == 0
		if !(reads | writes).Has(r) || isFirst && !readsFirst.MatchString(l.mnemonic) && !writes.Has(r) {
			return "uses a register unseen"
		}
	}
	if l.unseenRead() {
		return "reads a register unseen"
	}
	if base := writtenBase.FindStringSubmatch(l.operands); base != nil && !writes.Has(registerOf(base[1])) {
		return "writes its base unseen"
	}
	return ""
}

func compare(t *testing.T, list []listed, least int) {
	t.Helper()
	if len(list) < least {
		t.Fatalf("only %d instructions were listed", len(list))
	}
	seen := map[string]bool{}
	for _, l := range list {
		if fault := l.fault(); fault != "" && !seen[l.mnemonic] {
			seen[l.mnemonic] = true
			t.Errorf("%08x (%s %s) %s", uint32(l.word), l.mnemonic, l.operands, fault)
		}
	}
}

// POSTLINK_TEST_BINARIES may list more files, such as the benchmark's programs.
func TestDecodeAgreesWithObjdumpOnBinaries(t *testing.T) {
	for _, path := range append(filepath.SplitList(os.Getenv("POSTLINK_TEST_BINARIES")), "/usr/aarch64-linux-gnu/lib/libc.so.6") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			compare(t, disassemble(t, "aarch64-linux-gnu-objdump", "-d", path), 10000)
		})
	}
}

// Random words reach the extensions that no library uses: SVE, SME, tags, and the newer atomics.
func TestDecodesRandomWordsAsLLVMDoes(t *testing.T) {
	random, source := rand.New(rand.NewPCG(1, 2)), strings.Builder{}
	for i := range 150000 {
		word := random.Uint32()
		if i%4 == 0 {
			// Most instructions with few operands have all ones in some of these places.
			word |= [...]uint32{0x1f, 0x1f0000, 0x7c00, 0x1f7c00}[random.IntN(4)]
		} else if i%16 == 1 {
			word = word&0x03ffffff | 0xd4000000
		}
		source.WriteString(".inst " + strconv.Itoa(int(word)) + "\n")
	}
	object := filepath.Join(t.TempDir(), "random.o")
	assemble := exec.Command("aarch64-linux-gnu-as", "-o", object)
	assemble.Stdin = strings.NewReader(source.String())
	if out, err := assemble.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	compare(t, disassemble(t, "llvm-objdump-19", "-d", "--mattr=+all", object), 50000)
}

func TestConditionalJumpsAreEncodedAsTheyWereDecoded(t *testing.T) {
	random, count := rand.New(rand.NewPCG(3, 4)), 0
	for count < 2000 {
		word := Inst(random.Uint32())
		if flow, _ := word.flow(); flow != arch.CondJump {
			continue
		}
		count++
		distance, _ := word.distance()
		if got := condJump(word.cond(), distance); got != word {
			t.Fatalf("%08x became %08x", word, got)
		}
		if sense := condJump(word.cond().Invert(), distance) ^ word; sense != 1 && sense != 1<<24 || (sense == 1) != word.isFlagBranch() {
			t.Fatalf("inverting %08x changes %08x", word, sense)
		}
	}
}

func TestShortJumpsReach(t *testing.T) {
	for c, limit := range map[arch.Cond]int32{equal: 1 << 20, onZero: 1 << 20, onBit: 1 << 15} {
		reaches := func(distance int32) bool { return isa{}.ShortJumpReaches(distance, true, c) }
		if !reaches(-limit) || reaches(-limit-4) || !reaches(limit-4) || reaches(limit) {
			t.Errorf("condition %#x does not reach just %d bytes", c, limit)
		}
	}
}

func TestFieldsLeadWhereTheyWereToldTo(t *testing.T) {
	const nopAndADR, loadWord Inst = 0x10000003, 0xf9400064 // adr x3; ldr x4, [x3]
	random := rand.New(rand.NewPCG(5, 6))
	for range 1000 {
		site, target := vaddr.Out(random.Int32()&^3), vaddr.Out(random.Int32()&^7)
		for second, scale := range map[Inst]uint32{nopAndADR: 1, loadWord: 8} {
			code := appendInsts(nil, nop, second)
			isa{}.WriteBits(pairField, code, site, target)
			first, rest := instAt(code), instAt(code[4:])
			if got := vaddr.Add(first.target(vaddr.In(site)), rest.bits(10, 12)*scale); !first.isADRP() || first.rd() != 3 || rest.rn() != 3 || rest.rd() != second.rd() || got != vaddr.In(target) {
				t.Fatalf("the pair at %#x for %#x is %08x %08x", site, target, first, rest)
			}
		}
		call, near := appendInsts(nil, opBL), site+vaddr.Out(random.Int32N(1<<26)*4-1<<27)
		isa{}.WriteBits(branchField, call, site, near)
		if inst, _ := (isa{}).Decode(call, vaddr.In(site)); inst.Flow != arch.Call || inst.Target != vaddr.In(near) {
			t.Fatalf("the call at %#x of %#x is % x", site, near, call)
		}
	}
}
