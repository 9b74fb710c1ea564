package bench

import "errors"

func pinGoroutine() error { return errors.New("macOS has no way to do that") }
