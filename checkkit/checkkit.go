// Package checkkit holds the tools that this library's own checkers are made of, so that
// yours can do all that they do.
//
// A simple checker needs none of them: it returns nil or an error, and marks the error with
// the functions of package health. The tools are for the harder cases.
//
//   - To say why there was no answer, stop waiting before the registry does, with
//     [EndEarly], and name the true cause with [Blame].
//   - To call a client that ignores its context, or may panic, use [Calls].
//   - To ask through a pool that the application shares, and may keep busy, use [Patient].
//   - To make a request or a connection as a probe should, use [HTTPClient] or [DialAny].
//   - To report mistakes from Validate, use [Validate], [ValidateDuration] and [IsNil].
//
// Test the result with healthtest.Conform.
package checkkit

import (
	"time"

	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// OrReason is like health.WithReason, but keeps a reason that err has already.
func OrReason(err error, reason string) error { return outcome.OrReason(err, reason) }

// SafeError returns an error from code that is not yours, in a form that is safe to unwrap.
// That is err itself, unless it wraps itself or is a nil pointer whose methods panic.
func SafeError(err error) error { return outcome.Of(err).Err }

// Line makes outside text, such as a server's answer, one line of at most limit bytes that is
// fit for a log. Line ends, terminal controls and invalid bytes become Go escapes.
func Line(text string, limit int) string { return safetext.Line(text, limit) }

// Quote returns the start of text in quotes, for an error that repeats a setting or an answer.
func Quote(text string) string { return safetext.Quote(text) }

// IsNil reports whether v is nil, or holds a nil pointer or function.
func IsNil(v any) bool { return validate.IsNil(v) } // It takes any interface type.

// Validate calls v's method Validate() error, if v has one and is not nil. A checker that
// wraps another calls it from its own Validate.
func Validate(v any) error { return validate.Of(v) } // It takes any interface type.

// ValidateDuration refuses a setting that is negative, or so short that its unit was
// forgotten. The error begins with the name of the field.
func ValidateDuration(field string, d time.Duration) error { return validate.Duration(field, d) }

// ValidateWait is ValidateDuration for a wait that may be left out. Zero stands for its
// default, so it accepts time.Nanosecond as the way to say "do not wait".
func ValidateWait(field string, d time.Duration) error { return validate.Wait(field, d) }
