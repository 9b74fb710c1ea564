package files

import (
	"path/filepath"
	"testing"
)

func TestOutputsThatDifferOnlyInCase(t *testing.T) {
	for _, folds := range []bool{false, true} {
		folder, l := t.TempDir(), NewLedger()
		l.foldsNames = folds
		if err := l.Write(filepath.Join(folder, "app.debug")); err != nil {
			t.Fatal(err)
		}
		if err := l.Write(filepath.Join(folder, "App.debug")); (err != nil) != folds {
			t.Errorf("with foldsNames = %v, the second name gives %v", folds, err)
		}
	}
}
