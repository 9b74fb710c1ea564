package amd64

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Each sample runs on several machine states, and again with each flag flipped.
func TestDetailsAgreeWithProcessor(t *testing.T) {
	samples := processorSamples()
	var records []byte
	for _, code := range samples {
		record := [16]byte{byte(len(code))}
		copy(record[1:], code)
		records = append(records, record[:]...)
	}
	program, input := filepath.Join(t.TempDir(), "observe"), filepath.Join(t.TempDir(), "samples")
	if err := os.WriteFile(input, records, 0o600); err != nil {
		t.Fatal(err)
	}
	toolOutput(t, "gcc", "-O1", "-no-pie", "-o", program, "testdata/observe.c")
	observations := strings.NewReader(toolOutput(t, program, input))

	ran, readers, wrong := 0, 0, 0
	for _, code := range samples {
		var o observation
		if _, err := fmt.Fscan(observations, &o.runs, &o.written, &o.stores, &o.read, &o.survived); err != nil {
			t.Fatal(err)
		}
		if o.runs == 0 {
			continue
		}
		ran++
		readers += int(oneIf(o.read != 0))
		if problem := o.disagreement(code); problem != "" {
			if wrong++; wrong <= 40 {
				t.Errorf("% x: %s; seen: %+v", code, problem, o)
			}
		}
	}
	t.Logf("%d of %d samples ran, %d read flags, %d differ", ran, len(samples), readers, wrong)
	if ran < 20000 || readers < 2000 {
		t.Error("too few samples ran")
	}
}

// observation is a line of testdata/observe.c's output.
type observation struct {
	runs     int
	written  RegSet
	stores   bool
	read     FlagSet // changed something other than themselves
	survived FlagSet // their value afterwards depended on the one before
}

func (o observation) disagreement(code []byte) string {
	var inst Inst
	Decode(code, &inst)
	reads, kills := inst.Flags(code)
	switch {
	case o.written&^inst.Writes(code) != 0:
		return fmt.Sprintf("writes only %016b", inst.Writes(code))
	case o.stores && inst.Access() != Write && inst.opcode != 0xc8: // enter copies frames down the stack
		return "does not store"
	case o.read&^reads != 0:
		return fmt.Sprintf("reads only %06b", reads)
	case o.survived&kills&^reads&^undefinedFlags(&inst) != 0:
		return fmt.Sprintf("kills %06b", kills)
	}
	return ""
}

// undefinedFlags returns the flags that, by the manuals, a processor may leave as they were.
func undefinedFlags(i *Inst) FlagSet {
	switch k := i.operation().kind; {
	case k == kindDivide:
		return AllFlags
	case k == kindMultiply:
		return SF | ZF | AF | PF
	case k == kindShiftLeft, k == kindShiftRight:
		return AF | OF
	case k == kindAnd, k == kindOr, k == kindXor, k == kindTest:
		return AF
	case i.is(map0F, 0xbc), i.is(map0F, 0xbd):
		return AllFlags &^ ZF
	case i.is(mapVEX0F38, 0xf7):
		return SF | AF | PF
	case i.opcodeMap == mapVEX0F38 && i.opcode >= 0xf2:
		return AF | PF
	}
	return 0
}

func processorSamples() [][]byte {
	var samples [][]byte
	for _, slot := range sweepOpcodes() {
		var inst Inst
		if !Decode(slot, &inst) || !runsInIsolation(&inst) {
			continue
		}
		code := slot[:inst.Len]
		samples = append(samples, code)
		if k := inst.operation().kind; inst.ImmSize == 1 && (k == kindShiftLeft || k == kindShiftRight || k == kindRotate) {
			for _, count := range []byte{0, 1, 8, 9, 16, 17, 32, 64} {
				samples = append(samples, append(slices.Clone(code[:inst.ImmOff]), count))
			}
		}
	}
	slices.SortFunc(samples, slices.Compare)
	return slices.CompactFunc(samples, slices.Equal)
}

// runsInIsolation leaves out branches, system instructions, those that would upset the observer
// and those whose results vary.
func runsInIsolation(i *Inst) bool {
	if i.Flow != Next || i.operation().implied == allRegs {
		return false
	}
	switch i.opcodeMap {
	case mapOneByte:
		return !slices.Contains([]byte("\x6c\x6d\x6e\x6f\x8e\x9d\xcc\xe4\xe5\xe6\xe7\xec\xed\xee\xef\xfa\xfb"), i.opcode)
	case map0F:
		if i.operation().kind == kindBitTest && i.mod() != 3 && i.ImmSize == 0 {
			return i.reg() == RCX // a larger bit offset reaches the observer's own memory
		}
		return i.opcode > 0x09 && i.opcode&0xf0 != 0x30 && i.opcode&0xfc != 0x20 && (i.opcode != 0xc7 || i.digit() == 1) &&
			!slices.Contains([]byte("\x78\x79\xa1\xa2\xa9\xae\xb2\xb4\xb5"), i.opcode)
	}
	return true
}
