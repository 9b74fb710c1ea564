package ingest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/postlink/postlink/engine/internal/profile/formats/importtest"
)

func TestEverySourceGivesTheTrueCountsForAArch64(t *testing.T) {
	for _, compiler := range []string{"aarch64-linux-gnu-gcc -mbranch-protection=standard", "clang-19 --target=aarch64-linux-gnu -fuse-ld=lld -no-pie -fno-pie"} {
		s := traced(t, strings.Fields(compiler)...)
		converted := s.Perf2bolt(t, importtest.Write(t, "app.preagg", s.preaggregated()), "--pa")
		yaml := filepath.Join(t.TempDir(), "app.yaml")
		importtest.Run(t, "llvm-bolt-22", s.Path, "-o", "out", "-data", converted, "-w", yaml)
		sources := map[string][]byte{"pre-aggregated": s.preaggregated(), "fdata": importtest.Read(t, converted), "yaml": importtest.Read(t, yaml)}
		for name, size := range map[string]uint64{"perf.data, 4 KiB": 4 << 10, "perf.data, 16 KiB": 16 << 10, "perf.data, 64 KiB": 64 << 10} {
			s.PageSize = size
			sources[name] = s.recording()
		}
		for name, data := range sources {
			t.Run(strings.Fields(compiler)[0]+"/"+name, func(t *testing.T) {
				functions, fit := s.bind(t, data)
				if fit.Placed < 0.999*fit.Total() {
					t.Errorf("%+v", fit)
				}
				tolerance := 0.0
				if strings.HasPrefix(name, "perf.data") {
					tolerance = 0.03
				}
				s.check(t, functions, tolerance)
			})
		}
		s.checkReplay(t)
	}
}

func TestSourceLinesForAArch64(t *testing.T) {
	checkSourceLines(t, "--target=aarch64-linux-gnu")
}
