package tests

import (
	"bytes"
	"flag"
	"go/version"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postlink/postlink/internal/goroots"
)

var everyGoScript = flag.Bool("every-go-script", false, "run all of testdata/go under each release of Go, not only the scripts that ask for it")

// eachReleaseMark is the line with which a script in testdata/go asks for that.
const eachReleaseMark = "\n# This runs under each release of Go.\n"

// runUnderOtherGoReleases runs testdata/go/NAME.txtar as TestScripts/RELEASE/NAME, with that release as the go command.
// A wide run also has testdata/arm64/go.txtar as TestScripts/RELEASE-arm64/go.
func runUnderOtherGoReleases(t *testing.T) {
	roots, err := goroots.All()
	if err != nil {
		t.Fatal(err)
	}
	scripts, _ := filepath.Glob("testdata/go/*.txtar")
	scripts = slices.DeleteFunc(scripts, func(path string) bool {
		text, err := os.ReadFile(path)
		return err == nil && !*everyGoScript && !bytes.Contains(text, []byte(eachReleaseMark))
	})
	for _, root := range roots {
		if root.Release == version.Lang(runtime.Version()) {
			continue
		}
		withRelease := func(env *testscript.Env) error {
			env.Setenv("PATH", root.Bin()+":"+env.Getenv("PATH"))
			return setup(env)
		}
		t.Run(root.Release, func(t *testing.T) { runScripts(t, x86, scripts, withRelease) })
		if isWide() {
			t.Run(root.Release+"-"+aarch64Group, func(t *testing.T) { runMatchesForAArch64(t, "testdata/arm64/go.txtar", withRelease) })
		}
	}
}
