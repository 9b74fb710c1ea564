package main

import (
	"path/filepath"
	"strings"
)

const (
	bolt      = "llvm-bolt-22"
	boltFlags = "-reorder-blocks=ext-tsp -reorder-functions=cdsort -split-functions -split-all-cold " +
		"-split-eh -icf=all -jump-tables=move"
	// Every run of an instrumented binary overwrites this file, so training moves it away.
	latestBoltProfile = "latest.fdata"
)

// addBolt describes BOLT's three steps. They are kept between runs, since
// instrumenting clang takes minutes and 14 GiB.
func (b *subject) addBolt() {
	b.boltInstrumented = b.artifact(b.name+".bolt-instrumented", b.original)
	b.boltInstrumented.command = b.boltInstrumentCommand(b.boltInstrumented.path)
	b.boltInstrumented.keepWhileSame(b.original.path, "/usr/bin/"+bolt)

	b.boltProfile = b.artifact(b.name+".fdata", b.boltInstrumented)
	b.boltProfile.command = b.workload(b.boltInstrumented.path, "train")
	b.boltProfile.writtenTo = b.path(latestBoltProfile)
	workloads, _ := filepath.Glob(b.suite.source("workloads", "*.*"))
	b.boltProfile.keepWhileSame(append(workloads, b.suite.source("workload"), b.boltInstrumented.path)...)

	b.addBoltBuild()
}

// giveBoltOurCounts replaces BOLT's own instrumentation and training.
func (b *subject) giveBoltOurCounts() {
	b.boltInstrumented, b.boltProfile = nil, b.exportedCounts()
	b.addBoltBuild()
}

// exportedCounts returns postlink's profile as fdata, which is BOLT's format.
func (b *subject) exportedCounts() *artifact {
	fdata := b.artifact(b.name+".exported.fdata", b.profile)
	fdata.command = []string{b.suite.postlink, "profile", b.original.path, b.profile.path, "--format=fdata", "-o", fdata.path}
	return fdata
}

func (b *subject) addBoltBuild() {
	b.boltBuild = b.artifact(b.name+".bolt", b.boltProfile)
	b.boltBuild.command = b.boltOptimizeCommand(b.boltBuild.path)
	b.boltBuild.keepWhileSame(b.original.path, b.boltProfile.path, "/usr/bin/"+bolt)
}

func (b *subject) boltInstrumentCommand(output string) []string {
	return []string{
		bolt, b.original.path, "-o", output, "-instrument", "-instrumentation-file=" + b.path(latestBoltProfile),
		"-runtime-instrumentation-lib=/usr/lib/llvm-22/lib/libbolt_rt_instr.a",
	}
}

func (b *subject) boltOptimizeCommand(output string) []string {
	return append([]string{bolt, b.original.path, "-o", output, "-data=" + b.boltProfile.path}, strings.Fields(boltFlags)...)
}
