package amd64

import (
	"math/rand/v2"
	"testing"
)

func TestShapeTableAgreesWithShapes(t *testing.T) {
	random, table := rand.New(rand.NewPCG(1, 2)), Shapes()
	var inst Inst
	for _, escape := range []string{"", "\x0f", "\x41", "\x4c", "\x4f\x0f", "\x66", "\xf3\x0f", "\xc5\xf8", "\xd5\x58", "\xd5\x90"} {
		for operation := range 1 << 16 {
			code := append([]byte(escape), byte(operation>>8), byte(operation))
			for range MaxInstSize {
				code = append(code, byte(random.Uint32()))
			}
			if !Decode(code, &inst) {
				continue
			}
			if strict, loose := table.Of(&inst); strict != inst.Shape() || loose != inst.LooseShape() {
				t.Fatalf("% x: the table has %#x and %#x, not %#x and %#x", code[:inst.Len], strict, loose, inst.Shape(), inst.LooseShape())
			}
		}
	}
}
