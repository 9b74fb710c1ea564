package export

import (
	"bytes"
	"testing"

	pb "github.com/google/pprof/profile"

	"github.com/postlink/postlink/engine/internal/plan/plantest"
	"github.com/postlink/postlink/engine/internal/program/cfg"
)

func TestPasses(t *testing.T) {
	p := plantest.New(t,
		// 0: test; je 2.  1: inc; jmp 3.  2: dec.  3: ret
		"85ff 7404  ffc0 eb02  ffc8  c3",
		// 0: test; je 2.  1: dec; jne 1.  2: ret
		"85ff 7404  ffcf 75fc  c3",
	)
	diamond, loop := p.Ran(0, 100, 30, 70, 70, 30), p.Ran(1, 10, 2, 8, 92, 8)
	for _, c := range []struct {
		name   string
		counts *passCounter
		blocks []cfg.BlockID
		want   uint64
	}{
		{"copied into both arms", newPassCounter(diamond.Graph, &diamond.Counts), []cfg.BlockID{1, 2}, 100},
		{"partly sunk into an arm", newPassCounter(diamond.Graph, &diamond.Counts), []cfg.BlockID{0, 1}, 100},
		{"partly hoisted into an arm", newPassCounter(diamond.Graph, &diamond.Counts), []cfg.BlockID{2, 3}, 100},
		{"before and after both arms", newPassCounter(diamond.Graph, &diamond.Counts), []cfg.BlockID{0, 3}, 100},
		{"in one arm", newPassCounter(diamond.Graph, &diamond.Counts), []cfg.BlockID{2}, 30},
		{"the test of a rotated loop", newPassCounter(loop.Graph, &loop.Counts), []cfg.BlockID{0, 1}, 110},
	} {
		if got := c.counts.passes(c.blocks); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestLineOfName(t *testing.T) {
	lines := bytes.Split([]byte(`// size() is quick.
static long
size (struct list *l,
      int deep)
{
  return l->size(deep) + resize(l);
}
LAMBDA(
  work();
template <class T> T Box<T>::get() const {
  return v;`), []byte("\n"))
	for _, c := range []struct {
		name       string
		from, want int64
	}{
		{"size", 5, 3}, {"size", 6, 3}, {"_ZL4sizeP4listi.__uniq.12", 6, 3}, {"_ZNK3BoxIiE3getEv", 11, 10}, {"get<int>", 11, 10},
		// The search stops at the end of another function, and of the file.
		{"size", 9, 9}, {"size", 40, 40}, {"", 6, 6},
	} {
		if got := lineOfName(lines, identifier(c.name), c.from); got != c.want {
			t.Errorf("%q from line %d: got %d, want %d", c.name, c.from, got, c.want)
		}
	}
}

func TestOnlyTheBusiestCallsAreShownToGo(t *testing.T) {
	callee, callers := &pb.Location{}, make([]pb.Location, 4)
	var samples []*pb.Sample
	// The second caller's line has two calls.
	for i, caller := range []int{0, 1, 1, 2, 3} {
		calls := []int64{50, 16, 15, 18, 1}[i]
		samples = append(samples, &pb.Sample{Location: []*pb.Location{callee, &callers[caller]}, Value: []int64{callsValue: calls, compilerValue: 0}})
	}
	markBusiestCalls(samples)
	for i, want := range []int64{50, 16, 15, 0, 0} {
		if got := samples[i].Value[compilerValue]; got != want {
			t.Errorf("sample %d has %d, want %d", i, got, want)
		}
	}
}
