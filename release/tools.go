package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// A host is a kind of machine that runs the tools, as Go and as Bazel's platforms name it.
type host struct{ goos, goarch, os, cpu string }

var hosts = []host{
	{"darwin", "amd64", "macos", "x86_64"},
	{"darwin", "arm64", "macos", "aarch64"},
	{"linux", "amd64", "linux", "x86_64"},
	{"linux", "arm64", "linux", "aarch64"},
}

func (h host) String() string { return h.goos + "-" + h.goarch }

func (h host) repository() string { return "postlink_" + h.goos + "_" + h.goarch }

const module = "github.com/postlink/postlink"

// buildTools returns postlink and postlink-cc for a host.
func buildTools(h host, version string) (tree, error) {
	folder, err := os.MkdirTemp("", "postlink-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false",
		// On arm64, Go would fuse a product and a sum. They would round differently, and so might order code differently.
		"-gcflags="+module+"/...=-d=fmahash=qn",
		"-ldflags=-s -w -X "+module+"/internal/cli.release="+version,
		"-o", folder+"/", "./cmd/postlink", "./cmd/postlink-cc")
	// None is empty, or a setting from `go env -w` would take its place.
	cmd.Env = append(os.Environ(), "GOOS="+h.goos, "GOARCH="+h.goarch, "CGO_ENABLED=0",
		"GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=,", "GOFIPS140=off", "GOFLAGS=-mod=readonly", "GOWORK=off")
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("go build for %s: %w", h, err)
	}
	tools := tree{}
	for _, name := range []string{"postlink", "postlink-cc"} {
		content, err := os.ReadFile(filepath.Join(folder, name))
		if err != nil {
			return nil, err
		}
		tools[name] = file{content, true}
	}
	return tools, nil
}
