// Package envvalue reads the values of environment variables as people type
// them. Each error says which forms are accepted; the caller names the variable.
package envvalue

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Clean lower-cases a value and removes the white space and quotes around it.
// An empty result means that the variable is unset. The parsers in this package
// expect cleaned values.
func Clean(s string) string { return strings.ToLower(Trim(s)) }

// Trim is Clean for a value whose case matters.
func Trim(s string) string {
	for {
		s = strings.TrimFunc(s, isBlank)
		inner, ok := unquote(s)
		if !ok {
			return s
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

// Duration reads a duration of zero or more: a number of seconds, or one or more
// numbers with their units, as in "1m30s" and "1 minute and 30 seconds".
func Duration(s string) (time.Duration, error) { return duration(s, 0, "of zero or more") }

// PositiveDuration is like Duration, but refuses zero.
func PositiveDuration(s string) (time.Duration, error) { return duration(s, 1, "above zero") }

func duration(s string, least time.Duration, want string) (time.Duration, error) {
	s = strings.TrimPrefix(s, "+")
	d, err := time.ParseDuration(goSyntax(s))
	switch {
	case err != nil || d < least:
		return 0, fmt.Errorf("want a duration %s, %s", want, durationForms)
	case d >= 1000*time.Second && !strings.ContainsFunc(s, unicode.IsLetter):
		return 0, fmt.Errorf("a number from 1000 up needs a unit: write %.20sms for %v, or %.20ss for %v", s, d/1000, s, d)
	case d > 0 && d < time.Millisecond:
		return 0, errors.New("want a duration of at least 1ms, " + durationForms)
	}
	return d, nil
}

// goSyntax returns a duration as time.ParseDuration wants it, or else "".
func goSyntax(s string) (out string) {
	for s != "" {
		var number, word string
		number, s = cutWhile(s, func(r rune) bool { return r == '.' || '0' <= r && r <= '9' })
		word, s = cutWhile(strings.TrimLeftFunc(s, isBlank), unicode.IsLetter)
		alone := out == "" && s == ""
		if number == "" || goUnit(word) == "" || word == "" && !alone {
			return ""
		}
		out += number + goUnit(word)
		rest := strings.TrimLeftFunc(strings.TrimPrefix(s, ","), isBlank)
		rest = strings.TrimLeftFunc(strings.TrimPrefix(rest, "and"), isBlank)
		if rest != "" {
			s = rest
		}
	}
	return out
}

func cutWhile(s string, keep func(rune) bool) (head, tail string) {
	tail = strings.TrimLeftFunc(s, keep)
	return s[:len(s)-len(tail)], tail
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
