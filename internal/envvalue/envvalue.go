// Package envvalue reads the values of environment variables as people type
// them. Each error says which forms are accepted; the caller names the variable.
package envvalue

import (
	"errors"
	"strconv"
	"strings"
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
