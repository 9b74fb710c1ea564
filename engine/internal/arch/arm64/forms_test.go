package arm64

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

// wordsOfEachForm yields random instructions, many of which have fields of all zeros or all ones.
func wordsOfEachForm(yield func(Inst) bool) {
	random := rand.New(rand.NewPCG(1, 2))
	for top := range forms {
		for range 400 {
			word := Inst(top)<<formShift | Inst(random.Uint32N(1<<formShift))
			for _, field := range []Inst{31, 31 << 5, 31 << 10, 1 << 15, 31 << 16} {
				word = [...]Inst{word, word, word | field, word &^ field}[random.IntN(4)]
			}
			if !yield(word) {
				return
			}
		}
	}
}

func TestFormsAgreeWithDecoding(t *testing.T) {
	for word := range wordsOfEachForm {
		var inst arch.Inst
		c, isKnown := word.concerns(), word.describe(codeStart, &inst)
		want := arch.Inst{Addr: codeStart, Len: instSize}
		flow, ok := word.flow()
		switch want.Flow = flow; flow {
		case arch.CondJump:
			want.Target, want.Cond = word.target(codeStart), word.cond()
		case arch.Jump, arch.Call:
			want.Target = word.target(codeStart)
		case arch.Next, arch.Trap:
			want.Role = word.role()
		}
		if inst != want || isKnown != ok {
			t.Fatalf("%08x is %+v by its form, not %+v", word, inst, want)
		}
		if reads, writes := word.registers(); concerns(reads|writes)&^c != 0 {
			t.Fatalf("%08x uses the registers %08x, but concerns only %x", word, reads|writes, c)
		}
		branches := !isKnown || inst.Flow != arch.Next
		if branches && c&mayBranch == 0 || (word.isADR() || word.isADRP()) && c&takesAddress == 0 ||
			(c&(mayBranch|takesAddress) != 0 || inst.Role != arch.Ordinary || word.isLiteralLoad() || word.isMoveKeep()) && c&isNotable == 0 {
			t.Fatalf("%08x is %+v, but concerns only %x", word, inst, c)
		}
		d := decoder{words: []Inst{word}, listing: arch.Listing{Insts: []arch.Inst{inst}}}
		if want := (arch.Hasher{}).With(word.shape(), word.looseShape(word.shape())); d.Hash(0, 1) != want {
			t.Fatalf("%08x has the hash %x by its form, and %x by its shape", word, d.Hash(0, 1), want)
		}
	}
}

func TestFollowingSkipsOnlyWhatLeavesTheValueAlone(t *testing.T) {
	d, _ := decoderOf(appendInsts(nil, nop))
	f := follower{file: d.file, Step: &arch.Step{Inst: arch.Inst{Addr: codeStart}}}
	for word := range wordsOfEachForm {
		for _, r := range []Reg{word.rd(), word.rn(), word.ra(), word.rm(), arch.FirstVector + word.rd()} {
			path := arch.Path{Reg: r, Depth: uint8(word >> 7 & 1)}
			if word.concerns()&watchedFor(&path) != 0 {
				continue
			}
			f.word, f.path = word, path
			if f.apply(); f.Effect != 0 || !slices.Equal(f.Paths, []arch.Path{path}) {
				t.Fatalf("%08x takes %+v to %+v with the effect %x, but is skipped", word, path, f.Paths, f.Effect)
			}
		}
	}
}

func TestOffsetsThatAreNotMetFareAsAnyOffsetDoes(t *testing.T) {
	d, _ := decoderOf(appendInsts(nil, nop))
	follow := func(word Inst, r Reg, offset int32) *arch.Step {
		f := follower{file: d.file, word: word, Step: &arch.Step{Inst: arch.Inst{Addr: codeStart}}}
		f.path, _ = arch.Path{}.Behind(r, int64(offset))
		f.apply()
		return f.Step
	}
	random := rand.New(rand.NewPCG(3, 4))
	for word := range wordsOfEachForm {
		r, offset := [...]Reg{word.rn(), word.rn(), word.rd(), word.rm(), arch.Displacement}[random.IntN(5)], random.Int32N(1+random.Int32N(32))*8
		all := follow(word, r, arch.AnyOffset)
		if all.Met.Has(int64(offset)) {
			continue
		}
		for n, path := range all.Paths {
			all.Paths[n].Offsets[path.Depth-1] += offset - arch.AnyOffset
		}
		if one := follow(word, r, offset); one.Effect != 0 || !slices.Equal(one.Paths, all.Paths) {
			t.Fatalf("%08x takes %d from register %d to %+v, and any offset to %+v", word, offset, r, one.Paths, all.Paths)
		}
	}
}
