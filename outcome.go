package health

import (
	"fmt"
	"time"

	"github.com/health/health/internal/outcome"
)

// This file holds what a checker can say with its error, and how that is read back.

// An Outcome is what an error says of the attempt that returned it.
type Outcome uint8

// The outcomes, from the best to the worst.
const (
	OutcomePassed   = Outcome(outcome.Passed)   // The error is nil.
	OutcomeDegraded = Outcome(outcome.Degraded) // It counts as marked by [Degraded].
	OutcomeExcused  = Outcome(outcome.Excused)  // It counts as marked by [Excused].
	OutcomeNotYet   = Outcome(outcome.NotYet)   // It counts as marked by [NotYet].
	OutcomeFailed   = Outcome(outcome.Failed)   // It has no mark.
	OutcomeNoGrace  = Outcome(outcome.Fatal)    // It counts as marked by [NoGrace].
)

// OutcomeOf reads an error as a registry does. Marks survive wrapping, and the outermost
// wins. Joined errors, as of several %w, count as the worst of them.
func OutcomeOf(err error) Outcome { return Outcome(outcome.Of(err).Outcome) }

// Works reports whether what was checked works, if only with a warning.
func (o Outcome) Works() bool { return outcome.Outcome(o).Works() }

// Fails reports whether the outcome counts against a check: it opens a grace window, or
// fails the check. An excused failure neither works nor fails, and nor does what is still loading.
func (o Outcome) Fails() bool { return outcome.Outcome(o).Fails() }

// Mark gives err this outcome, whatever the errors inside it say. A checker that wraps another
// can use it to take a mark back. Like all marks, it leaves nil as it is.
func (o Outcome) Mark(err error) error {
	switch o {
	case OutcomePassed:
		return nil
	case OutcomeNotYet:
		return NotYet(err)
	case OutcomeDegraded, OutcomeExcused, OutcomeNoGrace:
		return outcome.As(err, outcome.Outcome(o))
	default:
		return outcome.As(err, outcome.Failed)
	}
}

// String returns "passed", "degraded", "excused", "not yet", "failed" or "no grace".
func (o Outcome) String() string {
	if o < OutcomePassed || o > OutcomeNoGrace {
		return fmt.Sprintf("Outcome(%d)", uint8(o))
	}
	return [...]string{"passed", "degraded", "excused", "not yet", "failed", "no grace"}[o-OutcomePassed]
}

// Degraded marks err as a warning about something that works: the attempt counts
// as a pass, and the check shows as [Warn].
//
// Like all marks, it leaves nil as it is. [OutcomeOf] reads it back.
func Degraded(err error) error { return outcome.As(err, outcome.Degraded) }

// Excused marks err as a real failure that must not take this replica out, such
// as an outage that all replicas share, or of a cache that is optional. The check
// only shows as [Warn], as if it were degraded. But the attempt is counted as a
// failure, and whoever asks whether the dependency works hears no: see [Result.Up].
func Excused(err error) error { return outcome.As(err, outcome.Excused) }

// NotYet marks err as no fault: what is checked is still on its way, like a model
// that is loading. The check is [Pending], whatever it was before, so it holds
// readiness back and not liveness. No failure is counted, and the log has no warning.
// The error wraps [ErrPending].
func NotYet(err error) error {
	if err == nil {
		return nil
	}
	return outcome.As(fmt.Errorf("%w: %w", ErrPending, outcome.Of(err).Err), outcome.NotYet)
}

// NoGrace marks err as one that waiting cannot cure: the check fails at once,
// whatever its grace.
func NoGrace(err error) error { return outcome.As(err, outcome.Fatal) }

// WithReason gives err a reason: a few fixed words that hold no secret, such as
// "credentials refused". Unlike the error's text, it is shown to anyone who probes,
// and is a label in the metrics. It is cut at 64 bytes, and once a check has given
// 32 different reasons, any further one shows as "other".
//
// The outermost reason wins; among joined errors, the first of the worst.
func WithReason(err error, reason string) error { return outcome.WithReason(err, reason) }

// RetryAfter says that after the failure err, asking again within d would do
// harm, as when a wrong password locks an account. The next attempt waits that
// long, up to 5m; but the end of a grace window, Refresh, and switching the check
// on still make one. A [Degraded] error is a pass, and delays nothing.
//
// The outermost d wins; among joined errors, the longest.
func RetryAfter(err error, d time.Duration) error { return outcome.RetryAfter(err, d) }

// IsDegraded reports whether err only makes its check warn: its outcome is
// [OutcomeDegraded] or [OutcomeExcused].
func IsDegraded(err error) bool {
	o := OutcomeOf(err)
	return o == OutcomeDegraded || o == OutcomeExcused
}

// IsExcused reports whether err's outcome is [OutcomeExcused].
func IsExcused(err error) bool { return OutcomeOf(err) == OutcomeExcused }

// ReasonOf returns the reason that [WithReason] gave err, "timed out" or
// "panicked"; or else "".
func ReasonOf(err error) string { return outcome.Of(err).Reason }

// RetryAfterOf returns the pause that [RetryAfter] gave err, or else zero.
func RetryAfterOf(err error) time.Duration { return outcome.Of(err).RetryAfter }
