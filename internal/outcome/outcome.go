// Package outcome holds what a checker can say with its error, and reads it back.
package outcome

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/health/health/internal/safetext"
)

// The root package exports these.
var (
	ErrTimeout = errors.New("timed out")
	ErrPanic   = errors.New("checker panicked")
)

// An Outcome is how one attempt ended.
type Outcome uint8

// The outcomes, from the best to the worst. Zero is none.
const (
	Passed   Outcome = iota + 1
	Degraded         // it works, with a warning
	Excused          // it does not work, but that must not take the replica out
	NotYet           // it does not work yet, and that is no fault
	Failed           // may be tolerated for a while
	Fatal            // may not be tolerated
	Ended            // the application has said that it is not live
)

// Works reports whether what was checked works.
func (o Outcome) Works() bool { return o == Passed || o == Degraded }

// Fails reports whether the outcome counts against a check.
func (o Outcome) Fails() bool { return o >= Failed }

// A Reading is an error with all that it says, so that using it needs no call
// of its methods.
type Reading struct {
	Err        error
	Outcome    Outcome
	Reason     string
	RetryAfter time.Duration
	Crash      *Crash
}

// A Crash is the error of a call that did not return. A registry that finds one in
// a checker's error logs its stack.
type Crash struct {
	Cause error // wraps ErrPanic
	Stack string
}

func (c *Crash) Error() string { return c.Cause.Error() }
func (c *Crash) Unwrap() error { return c.Cause }

// A marked error says one thing more than the error that it wraps.
type marked struct {
	error
	apply func(*Reading)
}

func (m *marked) Unwrap() error { return m.error }

func mark(err error, apply func(*Reading)) error {
	if err == nil {
		return nil
	}
	return &marked{Of(err).Err, apply}
}

// As marks err with an outcome. Like the other marks, it leaves nil as it is.
func As(err error, o Outcome) error { return mark(err, func(r *Reading) { r.Outcome = o }) }

// WithReason marks err with a reason, which is made one short line.
func WithReason(err error, reason string) error {
	reason = safetext.Line(reason, 64)
	return mark(err, func(r *Reading) { r.Reason = cmp.Or(reason, r.Reason) })
}

// OrReason is WithReason for an error that may have a better one.
func OrReason(err error, reason string) error {
	return mark(err, func(r *Reading) { r.Reason = cmp.Or(r.Reason, reason) })
}

// RetryAfter marks err with the least pause before the next attempt.
func RetryAfter(err error, pause time.Duration) error {
	return mark(err, func(r *Reading) { r.RetryAfter = min(pause, 5*time.Minute) })
}

// Of reads an error. Of each kind of mark, the outermost wins. Joined errors
// have the worst of their outcomes, the first reason that goes with it, and the
// longest pause.
//
// The reading's Err is safe to unwrap. If err is not, that is an ordinary error
// that says why: it wraps itself, or an Unwrap method panics, as that of a nil
// pointer may. The text of such an error is not safe to ask for either.
func Of(err error) (r Reading) {
	if err == nil {
		return Reading{Outcome: Passed}
	}
	defer func() {
		if p := recover(); p == (tooDeep{}) {
			r = Of(fmt.Errorf("an error of type %T wraps itself", err))
		} else if p != nil {
			r = Of(fmt.Errorf("an error of type %T is nil or broken: unwrapping it panics", err))
		}
	}()
	r = read(err, 0)
	r.Err = err
	return r
}

// maxDepth is far beyond any error that was wrapped on purpose.
const maxDepth = 10_000

type tooDeep struct{}

// read walks the tree itself because errors.As stops at the first match, which
// would let one degraded branch hide a failed one.
func read(err error, depth int) (r Reading) {
	if depth > maxDepth {
		panic(tooDeep{})
	}
	for _, branch := range branches(err) {
		if branch == nil {
			continue
		}
		b := read(branch, depth+1)
		isWorse := b.Outcome > r.Outcome
		mayAddReason := b.Outcome == r.Outcome && r.Reason == ""
		if isWorse || mayAddReason {
			r.Outcome = b.Outcome
			r.Reason = b.Reason
		}
		r.RetryAfter = max(r.RetryAfter, b.RetryAfter)
		r.Crash = cmp.Or(r.Crash, b.Crash)
	}
	switch m := err.(type) { //nolint:errorlint // one level at a time, on purpose
	case *marked:
		m.apply(&r)
	case *Crash: // The marks of a panic's value do not count.
		r = Reading{Reason: "panicked", Crash: m}
	}
	if err == ErrTimeout || err == context.DeadlineExceeded { //nolint:errorlint // likewise
		r.Reason = "timed out"
	}
	r.Outcome = cmp.Or(r.Outcome, Failed)
	return r
}

// branches returns the errors that err itself wraps. Some may be nil.
func branches(err error) []error {
	switch e := err.(type) { //nolint:errorlint // one level at a time, on purpose
	case interface{ WrappedErrors() []error }: // go-multierror
		return e.WrappedErrors()
	case interface{ Unwrap() []error }:
		return e.Unwrap()
	}
	return []error{errors.Unwrap(err)}
}
