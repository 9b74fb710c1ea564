package main

import (
	"context"
	"log"
	"runtime"
	"strings"
)

func reportDecoder(ctx context.Context, s *suite) {
	t := table{{"program", "agrees with objdump"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		verdict, err := b.decoderAgrees(ctx, runtime.GOARCH)
		return []string{verdict}, err
	})
	t.print("The length and address fields of every instruction, compared with GNU objdump's.")
}

// decoderAgrees runs the test of an architecture's decoder on the subject, and returns the verdict.
func (b *subject) decoderAgrees(ctx context.Context, architecture string) (string, error) {
	const test = "TestDecodeAgreesWithObjdumpOnBinaries"
	if err := need(ctx, b.original); err != nil {
		return "", err
	}
	log.Printf("%s: decoder", b.name)
	output, _, err := execute(ctx, "env", "POSTLINK_TEST_BINARIES="+b.original.path,
		"go", "-C", b.suite.checkout, "test", "-count=1", "-v", "-run", "^"+test+"$/^"+b.name+"$", "./engine/internal/arch/"+architecture)
	// A pattern that matches no test also exits with 0.
	return b.suite.verdict(succeeded(err) && strings.Contains(output, "--- PASS: "+test+"/"+b.name)), nil
}
