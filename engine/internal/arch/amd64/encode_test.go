package amd64

import (
	"math"
	"testing"
)

func TestJumpsDecodeAsEncoded(t *testing.T) {
	check := func(code []byte, flow Flow, size int, rel int32) Inst {
		var inst Inst
		if !Decode(code, &inst) || inst.Flow != flow || len(code) != size || int(inst.Len) != size || inst.Imm(code) != int64(rel) {
			t.Errorf("% x decodes as %+v, want a jump by %d", code, inst, rel)
		}
		return inst
	}
	for _, c := range []struct {
		rel            int32
		short          bool
		size, condSize int
	}{
		{-128, true, ShortJumpSize, ShortJumpSize},
		{127, true, ShortJumpSize, ShortJumpSize},
		{0, false, NearJumpSize, NearCondJumpSize},
		{math.MinInt32, false, NearJumpSize, NearCondJumpSize},
		{math.MaxInt32, false, NearJumpSize, NearCondJumpSize},
	} {
		check(AppendJump(nil, c.rel, c.short), Jump, c.size, c.rel)
		for cond := range Cond(16) {
			if inst := check(AppendCondJump(nil, cond, c.rel, c.short), CondJump, c.condSize, c.rel); inst.Cond() != cond {
				t.Errorf("condition %d became %d", cond, inst.Cond())
			}
		}
	}
}

func TestInvert(t *testing.T) {
	je, _ := decodeHex(t, "74 00")
	jne, _ := decodeHex(t, "75 00")
	if je.Cond().Invert() != jne.Cond() || jne.Cond().Invert() != je.Cond() {
		t.Error("je and jne are not each other's inverse")
	}
}

func TestShortJumpOutOfRangePanics(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("a jump by 128 was encoded in one byte")
		}
	}()
	AppendJump(nil, 128, true)
}

func TestAppendNops(t *testing.T) {
	for n := range 40 {
		code, count := x86.AppendNops(nil, n), 0
		for rest := code; len(rest) > 0; count++ {
			var inst Inst
			if !Decode(rest, &inst) || !inst.IsNop() {
				t.Fatalf("% x is not a NOP", rest)
			}
			rest = rest[inst.Len:]
		}
		if len(code) != n || count != (n+10)/11 {
			t.Errorf("%d bytes of NOPs came out as %d in %d instructions", n, len(code), count)
		}
	}
}
