package main

import (
	"context"
	"log"
	"strings"
)

func reportDecoder(ctx context.Context, s *suite) {
	const test = "TestDecodeAgreesWithObjdumpOnBinaries"
	t := table{{"program", "agrees with objdump"}}
	s.fill(&t, func(b *subject) ([]string, error) {
		if err := need(ctx, b.original); err != nil {
			return nil, err
		}
		log.Printf("%s: decoder", b.name)
		output, _, err := execute(ctx, "env", "POSTLINK_TEST_BINARIES="+b.original.path,
			"go", "-C", s.checkout, "test", "-count=1", "-v", "-run", "^"+test+"$/^"+b.name+"$", "./engine/internal/arch/amd64")
		// A pattern that matches no test also exits with 0.
		return []string{s.verdict(succeeded(err) && strings.Contains(output, "--- PASS: "+test+"/"+b.name))}, nil
	})
	t.print("The length and address fields of every instruction, compared with GNU objdump's.")
}
