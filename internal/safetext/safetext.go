// Package safetext makes text from outside fit for a response or a log.
package safetext

import (
	"fmt"
	"strconv"
	"unicode/utf8"
)

const ellipsis = "..."

// Line returns s as one line of valid UTF-8, at most limit bytes long. Line
// ends, terminal controls and invalid bytes become Go escapes. Text that is cut
// ends in "...".
func Line(s string, limit int) string {
	b := make([]byte, 0, min(len(s), limit))
	cut := 0 // This is the last boundary that leaves room for the ellipsis.
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		isInvalid := r == utf8.RuneError && size == 1
		if strconv.IsPrint(r) && !isInvalid {
			b = append(b, s[:size]...)
		} else {
			quoted := strconv.Quote(s[:size])
			b = append(b, quoted[1:len(quoted)-1]...)
		}
		if len(b) > limit {
			return string(b[:cut]) + ellipsis
		}
		if len(b) <= limit-len(ellipsis) {
			cut = len(b)
		}
		s = s[size:]
	}
	return string(b)
}

// Error is Line for an error's text. It goes through fmt, which survives an
// Error method that panics.
func Error(err error, limit int) string { return Line(fmt.Sprint(err), limit) }

// Quote returns the start of s in quotes, for a message that repeats bad input.
func Quote(s string) string {
	const limit = 160
	if len(s) > limit {
		return strconv.Quote(s[:limit]) + ellipsis
	}
	return strconv.Quote(s)
}
