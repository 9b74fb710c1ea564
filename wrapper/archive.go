package wrapper

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/postlink/postlink/internal/ar"
)

// extractSplitDWARF copies the .dwo files in Rust's libraries to a folder. With
// split-debuginfo=packed, rustc keeps them nowhere else.
func extractSplitDWARF(inputs []string, folder string) error {
	for _, input := range inputs {
		if filepath.Ext(input) != ".rlib" || !isRegularFile(input) {
			continue
		}
		if err := extractFrom(input, folder); err != nil {
			return fmt.Errorf("%s: %w", input, err)
		}
	}
	return nil
}

func extractFrom(archive, folder string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	for name, member := range ar.Members(file) {
		if filepath.Ext(name) != ".dwo" {
			continue
		}
		content, err := io.ReadAll(member)
		if err == nil {
			err = os.MkdirAll(folder, 0o700)
		}
		if err == nil {
			err = os.WriteFile(filepath.Join(folder, filepath.Base(name)), content, 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
