package cli

import (
	"errors"
	"strconv"
	"strings"
)

// percent is a flag's value from 0 to 100.
type percent float64

func (p *percent) Set(text string) error {
	value, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 64)
	if err != nil || !(0 <= value && value <= 100) {
		return errors.New("must be a percentage from 0 to 100")
	}
	*p = percent(value)
	return nil
}

func (p *percent) String() string { return strconv.FormatFloat(float64(*p), 'g', -1, 64) }

func (*percent) Type() string { return "percent" }
