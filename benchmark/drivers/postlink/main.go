// This is cmd/postlink, but it writes a CPU profile to $CPUPROFILE, as Go's PGO needs.
package main

import (
	"log"
	"os"
	"runtime/pprof"

	"github.com/postlink/postlink/internal/cli"
)

func main() {
	cli.TuneCollector()
	if path := os.Getenv("CPUPROFILE"); path != "" {
		file, err := os.Create(path)
		if err == nil {
			err = pprof.StartCPUProfile(file)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	status := cli.Main(os.Args[1:])
	pprof.StopCPUProfile()
	os.Exit(status)
}
