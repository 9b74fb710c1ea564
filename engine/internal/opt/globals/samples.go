package globals

import "github.com/postlink/postlink/engine/internal/profile"

// SamplesOf returns the memory samples of all functions in a profile, which may be nil.
func SamplesOf(p *profile.Profile) (samples []profile.Access, err error) {
	for i := 0; p != nil && i < p.Len(); i++ {
		f, err := p.Function(i)
		if err != nil {
			return nil, err
		}
		samples = append(samples, f.Accesses...)
	}
	return samples, nil
}
