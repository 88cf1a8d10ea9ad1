package vars

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/track"
)

// Modes are the names of the modes, in the order of health.Mode.
var Modes = []string{"enforce", "observe", "off"}

const modeSuffix = "_MODE"

// A field is one of a policy's that a variable can replace.
type field struct {
	suffix string
	set    func(s *track.Policy, value string) error
	show   func(s *track.Policy) string
}

var fields = [...]field{
	{modeSuffix, setMode, func(s *track.Policy) string { return Modes[s.Mode] }},
	durationField("_GRACE", envvalue.Duration,
		func(s *track.Policy) *time.Duration { return &s.Grace }),
	durationField("_INTERVAL", envvalue.PositiveDuration,
		func(s *track.Policy) *time.Duration { return &s.Interval }),
	durationField("_TIMEOUT", envvalue.PositiveDuration,
		func(s *track.Policy) *time.Duration { return &s.Timeout }),
	durationField("_RETRY_INTERVAL", envvalue.PositiveDuration,
		func(s *track.Policy) *time.Duration { return &s.RetryInterval }),
	{"_SUCCESS_THRESHOLD", setThreshold, func(s *track.Policy) string { return strconv.Itoa(s.SuccessThreshold) }},
}

func setThreshold(s *track.Policy, value string) (err error) {
	s.SuccessThreshold, err = envvalue.Count(value)
	return err
}

// durationField returns the field for the duration that locate points to.
func durationField(
	suffix string, parse func(string) (time.Duration, error), locate func(*track.Policy) *time.Duration,
) field {
	return field{
		suffix: suffix,
		set: func(s *track.Policy, value string) (err error) {
			*locate(s), err = parse(value)
			return err
		},
		show: func(s *track.Policy) string { return locate(s).String() },
	}
}

func setMode(s *track.Policy, value string) error {
	s.HeldByFlag = false
	if mode := slices.Index(Modes, value); mode >= 0 {
		s.Mode = uint8(mode)
		return nil
	}
	// YAML turns an unquoted off into false, and on into true.
	on, err := envvalue.Bool(value)
	if err != nil {
		return errors.New("want enforce, observe or off")
	}
	s.Mode = track.Off
	if on {
		s.Mode = track.Enforce
	}
	return nil
}

func setFlag(s *track.Policy, value string) error {
	on, err := envvalue.Bool(cmp.Or(value, "off"))
	if !on && s.Mode == track.Enforce {
		s.Mode = track.Observe
		s.HeldByFlag = true
	}
	return err
}
