package bazel

import "errors"

// macOS can't start the programs that postlink rewrites, so no run there gets as far as having children.

func adoptOrphans() {}

func children() []int { return nil }

func openedDuring([]string, func() error) ([]string, error) {
	return nil, errors.New("an optimized binary runs only on Linux; run this test there")
}
