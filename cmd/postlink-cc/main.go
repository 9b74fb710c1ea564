// Command postlink-cc links a program and optimizes it in one step.
package main

import (
	"os"

	"github.com/postlink/postlink/internal/cli"
	"github.com/postlink/postlink/wrapper"
)

func main() {
	cli.TuneCollector()
	os.Exit(wrapper.Main(os.Args))
}
