package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"sync"
)

// Ledger lists the files that one operation reads and writes. It refuses an output that is an
// input or another output, under any name, whichever is entered first. It is safe for concurrent use.
type Ledger struct {
	lock   sync.Mutex
	inputs map[ID]bool
	// replacedBy has, for each existing file that an output will replace, that output's path.
	replacedBy map[ID]string
	// taken has the places of all outputs.
	taken map[place]bool
	// foldsNames says that names which differ only in case are one, as they are by default on macOS.
	// A file that is still to be made has no ID that would tell.
	foldsNames bool
}

// NewLedger returns an empty ledger.
func NewLedger() *Ledger {
	return &Ledger{inputs: map[ID]bool{}, replacedBy: map[ID]string{}, taken: map[place]bool{}, foldsNames: runtime.GOOS == "darwin"}
}

// ErrIsInput ends an operation, even if it could do without that input.
var ErrIsInput = errors.New("is an input, and would be overwritten; name another output")

func errIsInput(output string) error { return fmt.Errorf("%s: %w", output, ErrIsInput) }

// Read enters inputs. One that is missing is left for its reader to report.
func (l *Ledger) Read(inputs ...string) error {
	for _, path := range inputs {
		if info, err := os.Stat(path); err == nil {
			if err := l.ReadFile(info); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReadFile enters an input that is open already.
func (l *Ledger) ReadFile(info fs.FileInfo) error {
	l.lock.Lock()
	defer l.lock.Unlock()
	if output, ok := l.replacedBy[IDOf(info)]; ok {
		return errIsInput(output)
	}
	l.inputs[IDOf(info)] = true
	return nil
}

// Write enters an output.
func (l *Ledger) Write(output string) error { return l.Rewrite("", output) }

// Rewrite enters an input, and an output that may take its place.
func (l *Ledger) Rewrite(input, output string) error {
	at, err := placeOf(output)
	if err != nil {
		return err
	}
	if err := l.Read(input); err != nil {
		return err
	}
	source, _ := os.Stat(input)
	old, _ := os.Stat(output)
	l.lock.Lock()
	defer l.lock.Unlock()
	if old != nil && !os.SameFile(old, source) {
		if l.inputs[IDOf(old)] {
			return errIsInput(output)
		}
		l.replacedBy[IDOf(old)] = output
	}
	if l.foldsNames {
		at.name = strings.ToLower(at.name)
	}
	if l.taken[at] {
		return fmt.Errorf("%s: would be written twice; give each output a name of its own", output)
	}
	l.taken[at] = true
	return nil
}
