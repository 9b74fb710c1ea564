// Postlink lays out a linked executable's code again, by a profile, so that it runs faster.
package main

import (
	"os"

	"github.com/postlink/postlink/internal/cli"
)

func main() {
	cli.TuneCollector()
	os.Exit(cli.Main(os.Args[1:]))
}
