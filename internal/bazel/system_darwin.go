package bazel

import "errors"

func openedDuring([]string, func() error) ([]string, error) {
	return nil, errors.New("an optimized binary runs only on Linux; run this test there")
}
