// Package envvalue reads the values of environment variables as people type
// them. Each error says which forms are accepted; the caller names the variable.
package envvalue

import (
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Clean lower-cases a value and removes the white space and quotes around it.
// An empty result means that the variable is unset. The parsers in this package
// expect cleaned values.
func Clean(s string) string {
	for {
		s = strings.TrimFunc(s, isBlank)
		inner, ok := unquote(s)
		if !ok {
			return strings.ToLower(s)
		}
		s = inner
	}
}

// isBlank includes the invisible characters that editors and web pages add.
func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

func unquote(s string) (string, bool) {
	for _, q := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		if rest, ok := strings.CutPrefix(s, q[0]); ok {
			return strings.CutSuffix(rest, q[1])
		}
	}
	return s, false
}

// Bool reads a switch.
func Bool(s string) (bool, error) {
	switch s {
	case "true", "1", "on", "yes", "enabled":
		return true, nil
	case "false", "0", "off", "no", "disabled":
		return false, nil
	}
	return false, errors.New("want true/false, 1/0, on/off, yes/no or enabled/disabled")
}

// Count reads a whole number above zero.
func Count(s string) (int, error) {
	n, err := strconv.ParseInt(s, 10, 32)
	if err != nil || n < 1 {
		return 0, errors.New("want a whole number above zero, such as 3")
	}
	return int(n), nil
}

const durationForms = `such as 30s, 1m30s, 30 (seconds) or "2 min"`

// Duration reads a duration of zero or more: Go's syntax, a number of seconds,
// or a number and a unit word.
func Duration(s string) (time.Duration, error) {
	word := strings.TrimLeft(s, "+0123456789.")
	if unit := goUnit(strings.TrimFunc(word, isBlank)); unit != "" {
		s = strings.TrimSuffix(s, word) + unit
	}
	d, err := time.ParseDuration(s)
	if err != nil || strings.HasPrefix(s, "-") {
		return 0, errors.New("want a duration of zero or more, " + durationForms)
	}
	return d, nil
}

// PositiveDuration is like Duration, but refuses zero.
func PositiveDuration(s string) (time.Duration, error) {
	d, err := Duration(s)
	if err != nil || d == 0 {
		return 0, errors.New("want a duration above zero, " + durationForms)
	}
	return d, nil
}

func goUnit(word string) string {
	switch word {
	case "ns", "nanosecond", "nanoseconds":
		return "ns"
	case "us", "µs", "μs", "microsecond", "microseconds":
		return "us"
	case "ms", "msec", "msecs", "millis", "millisecond", "milliseconds":
		return "ms"
	case "", "s", "sec", "secs", "second", "seconds":
		return "s"
	case "m", "min", "mins", "minute", "minutes":
		return "m"
	case "h", "hr", "hrs", "hour", "hours":
		return "h"
	}
	return ""
}
