package load

import (
	"slices"

	"github.com/postlink/postlink/engine/internal/profile"
	"github.com/postlink/postlink/engine/internal/profile/describe"
	"github.com/postlink/postlink/engine/internal/profile/match"
)

// Shared reads operands that were recorded on other programs and libraries, and returns their counts of the code
// that the binary has too, as if it had run that code itself. The binary must be among the inputs.
func (in *Inputs) Shared(operands []string) ([]profile.Function, error) {
	// These must not be bound to the binary, which they were not recorded on.
	reader := newLoader(in.loader.job, nil)
	var programs, libraries profile.Sum
	for _, operand := range operands {
		paths, err := filesOf(operand)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			err := reader.borrow(path, func(functions []profile.Function) {
				if slices.ContainsFunc(functions, func(f profile.Function) bool { return match.StartsProgram(f.Name) }) {
					programs.Add(functions, 1)
				} else {
					libraries.Add(functions, 1)
				}
			})
			if err != nil {
				return nil, err
			}
		}
	}
	var shared []profile.Function
	for _, sum := range []*profile.Sum{&programs, &libraries} {
		functions, err := in.loader.carryOver(sum.Functions(), sum == &libraries)
		if err != nil {
			return nil, err
		}
		shared = append(shared, functions...)
	}
	return shared, nil
}

// carryOver describes, in the binary's terms, those of another binary's functions that it has too.
func (l *loader) carryOver(functions []profile.Function, ofLibrary bool) ([]profile.Function, error) {
	if len(functions) == 0 {
		return nil, nil
	}
	p, err := profile.Open(profile.Encode(functions))
	if err != nil {
		return nil, err
	}
	shared, err := match.Shared(&l.program.Input, p, ofLibrary, l.job.Workers)
	if err != nil {
		return nil, err
	}
	described, builders := make([]profile.Function, len(shared)), l.program.Builders(l.job.Workers)
	l.job.Workers.Each(len(shared), func(worker, i int) {
		f := &shared[i]
		if graph, _ := builders[worker].Borrow(f.ID); graph != nil {
			described[i] = describe.Function(&builders[worker], &f.Counts)
			return
		}
		described[i] = describe.Identify(l.program.Index, f.ID)
		described[i].Entries = f.Counts.Entries
	})
	return described, nil
}
