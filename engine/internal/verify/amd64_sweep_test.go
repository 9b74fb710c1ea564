package verify

import (
	"math/rand/v2"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch/amd64"
)

// TestAutomatonAgreesWithDecoder tries every way through the automaton on which it claims to know an instruction.
func TestAutomatonAgreesWithDecoder(t *testing.T) {
	for isFixed, a := range map[bool]*automaton{false: automatonForPIC(), true: automatonForFixed()} {
		// Of the bytes after a ModRM byte, the decoder looks only at the base in a SIB byte.
		everyByte, bases := make([]byte, 256), []byte{0, 5, 0xfd, 0xff}
		for i := range everyByte {
			everyByte[i] = byte(i)
		}
		var code [32]byte
		var inst amd64.Inst
		known := 0
		var extend func(size int, state sweepState, p progress)
		extend = func(size int, state sweepState, p progress) {
			switch {
			case state.isBeforeDistance():
				if !amd64.Decode(code[:], &inst) || !inst.IsDirectBranch() || int(inst.ImmOff) != size || sweepState(inst.ImmSize) != state-atMarkedStart || stops(&inst) != isJumpOpcode(code[0]) {
					t.Fatalf("% x is taken for a direct branch", code[:size])
				}
			case state >= atMarkedStart:
			case size > 0 && state == atStart:
				if known++; !amd64.Decode(code[:], &inst) || int(inst.Len) != size || inst.Flow != amd64.Next && inst.Flow != amd64.IndirectCall ||
					hasOperandToCheck(&inst, isFixed) || code[0] == amd64.TrapByte {
					t.Fatalf("% x is taken for a plain instruction", code[:size])
				}
			default:
				choices := everyByte
				switch p.expects {
				case baseOfSIB:
					choices = bases
				case anyBytes:
					choices = bases[1:2]
				}
				for _, b := range choices {
					// REX's bits R, X and B do not bear on a length.
					if p.expects != afterPrefix || b>>4 != 4 || b&7 == 0 {
						code[size] = b
						extend(size+1, a.next(state, b), p.after(b, isFixed))
					}
				}
			}
		}
		if extend(0, atStart, progress{}); known < 1e6 {
			t.Errorf("only %d instructions are known", known)
		}
	}
}

func TestPlainJumpsAgreeWithDecoder(t *testing.T) {
	for start := range 1 << 16 {
		code := []byte{byte(start >> 8), byte(start), 0x12, 0x34, 0x56, 0x9a}
		for size := range len(code) + 1 {
			if got, want := (amd64Worker{}).decode(code[:size]), decodeFully(code[:size]); got != want {
				t.Fatalf("% x is taken for %+v, but is %+v", code[:size], got, want)
			}
		}
	}
}

func TestLanesMakeOneRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	s := sweep{automaton: automatonForPIC()}
	for round := range 200 {
		// Zeros never fall in step with a wrong guess.
		code := make([]byte, random.IntN(4*blockSize))
		for i := range code {
			if round%2 == 0 || random.IntN(2*laneSize) == 0 {
				code[i] = byte(random.Uint32())
			}
		}
		size := random.IntN(len(code) + 1)
		if s.run(0x1000, code, size); int(s.Size()) < size || s.states[0] != atStart {
			t.Fatalf("round %d: %d of %d bytes are swept", round, s.Size(), size)
		}
		for i, b := range code[:s.Size()] {
			if s.states[i+1] != s.automaton.next(s.states[i], b) {
				t.Fatalf("round %d: the state after byte %d does not follow from the one before", round, i)
			}
		}
	}
}
