package envvalue

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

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
		const format = "a number from 1000 up needs a unit: write %.20sms for %v, or %.20ss for %v"
		return 0, fmt.Errorf(format, s, d/1000, s, d)
	case d > 0 && d < time.Millisecond:
		return 0, errors.New("want a duration of at least 1ms, " + durationForms)
	}
	return d, nil
}

// goSyntax respells a duration for time.ParseDuration, which does the reading. It returns ""
// if s is neither a bare number nor a series of numbers that each have a unit.
func goSyntax(s string) (respelt string) {
	if strings.TrimFunc(s, isNumeral) == "" {
		return s + "s"
	}
	for s != "" {
		var number, words string
		number, s = cutWhile(s, isNumeral)
		words, s = cutWhile(s, func(r rune) bool { return !isNumeral(r) })
		if s != "" {
			words = trimConjunction(words)
		}
		unit := goUnit(strings.TrimFunc(words, isBlank))
		if number == "" || unit == "" {
			return ""
		}
		respelt += number + unit
	}
	return respelt
}

func isNumeral(r rune) bool { return strings.ContainsRune("0123456789.", r) }

// trimConjunction removes what may join a unit to the next number: a comma, "and", or both.
func trimConjunction(s string) string {
	s = strings.TrimSuffix(strings.TrimRightFunc(s, isBlank), "and")
	return strings.TrimSuffix(strings.TrimRightFunc(s, isBlank), ",")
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
	case "s", "sec", "secs", "second", "seconds":
		return "s"
	case "m", "min", "mins", "minute", "minutes":
		return "m"
	case "h", "hr", "hrs", "hour", "hours":
		return "h"
	}
	return ""
}
