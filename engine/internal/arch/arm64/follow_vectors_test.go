package arm64

import (
	"slices"
	"testing"

	"github.com/postlink/postlink/engine/internal/arch"
)

func TestAValueIsFollowedThroughVectors(t *testing.T) {
	at := func(r Reg, offset int64) arch.Path {
		p, _ := arch.Path{}.Behind(r, offset)
		return p
	}
	v := func(n Reg, word int64) arch.Path { return at(arch.FirstVector+n, word*wordSize) }
	cases := []struct {
		source string
		from   arch.Path
		to     []arch.Path
	}{
		{"mov v0.16b, v1.16b", v(1, 1), []arch.Path{v(0, 1)}},
		{"mov v0.8b, v1.8b", v(1, 1), nil},
		{"fmov d0, d1", v(1, 0), []arch.Path{v(0, 0)}},
		{"fmov x0, v1.d[1]", v(1, 1), []arch.Path{{Reg: 0}}},
		{"fmov v0.d[1], x1", arch.Path{Reg: 1}, []arch.Path{v(0, 1)}},
		{"dup v0.2d, x1", arch.Path{Reg: 1}, []arch.Path{v(0, 1), v(0, 0)}},
		{"dup v0.2d, v1.d[1]", v(1, 1), []arch.Path{v(0, 0), v(0, 1)}},
		{"mov d0, v1.d[1]", v(1, 1), []arch.Path{v(0, 0)}},
		{"ext v0.16b, v1.16b, v2.16b, #8", v(1, 1), []arch.Path{v(0, 0)}},
		{"ext v0.16b, v1.16b, v2.16b, #8", v(2, 1), nil},
		{"zip1 v0.2d, v1.2d, v2.2d", v(2, 0), []arch.Path{v(0, 1)}},
		{"uzp2 v0.2d, v1.2d, v2.2d", v(1, 1), []arch.Path{v(0, 0)}},
		{"trn2 v0.2d, v1.2d, v2.2d", v(1, 0), nil},
		{"tbl v0.16b, {v1.16b, v2.16b}, v3.16b", v(2, 0), []arch.Path{v(0, 0), v(0, 1)}},
		{"tbl v0.16b, {v1.16b, v2.16b}, v3.16b", v(3, 0), nil},
		{"bsl v0.16b, v1.16b, v2.16b", v(2, 1), []arch.Path{v(0, 1)}},
		{"eor v0.16b, v1.16b, v1.16b", v(1, 0), nil},
		{"ld1 {v0.16b, v1.16b}, [x2]", at(2, 16), []arch.Path{v(1, 0)}},
		{"ld2 {v0.2d, v1.2d}, [x2]", at(2, 16), []arch.Path{v(0, 1)}},
		{"ld2 {v0.2d, v1.2d}, [x2], #32", at(2, 40), []arch.Path{at(2, 8)}},
		{"ld3 {v0.2d, v1.2d, v2.2d}, [x2]", at(2, 40), []arch.Path{v(2, 1)}},
		{"ld2 {v0.4s, v1.4s}, [x2]", at(2, 16), nil},
		{"ld1 {v0.d}[1], [x2]", at(2, 0), []arch.Path{v(0, 1)}},
		{"ld1 {v0.s}[1], [x2], #4", at(2, 12), []arch.Path{at(2, 8)}},
		{"ld2r {v0.8h, v1.8h}, [x2], #4", at(2, 12), []arch.Path{at(2, 8)}},
		{"ld1r {v0.2d}, [x2]", at(2, 0), []arch.Path{v(0, 0), v(0, 1)}},
		{"st2 {v0.2d, v1.2d}, [sp]", v(1, 1), []arch.Path{at(sp, 24)}},
		{"st1 {v0.d}[1], [sp]", v(0, 1), []arch.Path{at(sp, 0)}},
	}
	var sources []string
	for _, c := range cases {
		sources = append(sources, c.source+"; ret")
	}
	for n, code := range assembleEach(t, sources) {
		var step arch.Step
		d, r := decoderOf(code)
		if c := &cases[n]; !(isa{}).Follow(d.file, r.Start, &c.from, 2, &step) || !slices.Equal(step.Paths, c.to) {
			t.Errorf("%s takes %+v to %+v, want %+v", c.source, c.from, step.Paths, c.to)
		}
	}
}
