package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// This file says what failed messages and steps add up to. It never hears of those that an outage explains.

// outcomes are those of a consumer's messages, or of a loop's steps.
type outcomes interface {
	succeeded()
	failed(failure)

	// trouble returns a warning for the consumer's check, or nil.
	trouble(now time.Time) error
}

type failure struct {
	err      error
	id       string // It is empty if the message has none.
	timedOut bool
	at       time.Time
}

// fewestFailures is how many failures are worth a warning.
const fewestFailures = 3

// A streak holds the failures since the last success.
type streak struct {
	count  atomic.Int64
	latest atomic.Pointer[failure]
}

func (s *streak) succeeded() { s.count.Store(0) }

func (s *streak) failed(f failure) {
	s.latest.Store(&f)
	s.count.Add(1)
}

// describe returns nil unless the streak is worth a warning. what is the plural of what has failed.
func (s *streak) describe(what string) error {
	count, latest := s.count.Load(), s.latest.Load()
	switch {
	case count > 0 && latest.timedOut:
		return warning(what+" time out", explained{"the latest has outlasted MaxStep", latest.err})
	case count >= fewestFailures:
		return warning(what+" fail", explained{fmt.Sprintf("%d %s in a row have failed", count, what), latest.err})
	default:
		return nil
	}
}

// messageOutcomes are compared with those of the peers. They are the checker of NAME.messages.
type messageOutcomes struct {
	streak   streak
	compared *traffic.Checker

	mu        sync.Mutex
	failedIDs []string // These are the latest messages that have failed, oldest first.
}

// rememberedIDs is how many bad messages can take turns without counting again.
const rememberedIDs = 256

var errMessageFailed = errors.New("the message has failed")

func newMessageOutcomes(fleet *witness.Fleet, name string) *messageOutcomes {
	return &messageOutcomes{compared: traffic.New(fleet, traffic.Config{Name: name})}
}

func (m *messageOutcomes) succeeded() {
	m.streak.succeeded()
	m.compared.Record(nil)
}

func (m *messageOutcomes) failed(f failure) {
	m.streak.failed(f)
	if !m.hasFailedBefore(f.id) {
		m.compared.Record(errMessageFailed) // Record would ignore an error that wraps context.Canceled.
	}
}

func (m *messageOutcomes) hasFailedBefore(id string) bool {
	if id == "" {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Contains(m.failedIDs, id) {
		return true
	}
	if len(m.failedIDs) == rememberedIDs {
		m.failedIDs = slices.Delete(m.failedIDs, 0, 1)
	}
	m.failedIDs = append(m.failedIDs, id)
	return false
}

func (m *messageOutcomes) trouble(time.Time) error { return m.streak.describe("messages") }

func (m *messageOutcomes) Validate() error { return m.compared.Validate() }

// Check fails while the consumer rests. Package traffic speaks of requests, so its reasons are put right.
func (m *messageOutcomes) Check(ctx context.Context) error {
	err := m.compared.Check(ctx)
	switch {
	case errors.Is(err, witness.ErrCutOff):
		return health.WithReason(err, "messages fail only here")
	case health.ReasonOf(err) == "requests fail":
		return health.WithReason(err, "messages fail")
	default:
		return err
	}
}

// stepOutcomes are those of a loop. A step that had nothing to do looks like a success, so failures
// show even if there are successes between them.
type stepOutcomes struct {
	streak streak

	mu     sync.Mutex
	recent [fewestFailures]failure // The latest is the last.
}

const (
	// Failures show if there are enough within failureSpan, and until there has been none for failureMemory.
	failureSpan   = 10 * time.Minute
	failureMemory = 2 * time.Minute
)

func (s *stepOutcomes) succeeded() { s.streak.succeeded() }

func (s *stepOutcomes) failed(f failure) {
	s.streak.failed(f)
	s.mu.Lock()
	defer s.mu.Unlock()
	copy(s.recent[:], s.recent[1:])
	s.recent[len(s.recent)-1] = f
}

func (s *stepOutcomes) trouble(now time.Time) error {
	if err := s.streak.describe("steps"); err != nil {
		return err
	}
	s.mu.Lock()
	oldest, latest := s.recent[0], s.recent[len(s.recent)-1]
	s.mu.Unlock()
	if now.Sub(oldest.at) > failureSpan || now.Sub(latest.at) > failureMemory {
		return nil
	}
	return warning("steps fail", explained{"steps keep failing", latest.err})
}

// Within a minute, the log gets one failure of each kind, and the stacks of this many panics.
const panicsPerMinute = 10

// A failureLog keeps failures from flooding the log.
type failureLog struct {
	mu    sync.Mutex
	kinds map[string]loggedMinute
}

type loggedMinute struct {
	began           time.Time
	logged, omitted int
}

// admit reports whether a failure is to be logged, and how many of its kind were not.
func (l *failureLog) admit(kind string, perMinute int, now time.Time) (omitted int, isAdmitted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kinds == nil {
		l.kinds = map[string]loggedMinute{}
	}
	minute := l.kinds[kind]
	if now.Sub(minute.began) >= time.Minute {
		minute.began, minute.logged = now, 0
	}
	omitted, isAdmitted = minute.omitted, minute.logged < perMinute
	if isAdmitted {
		minute.logged++
		minute.omitted = 0
	} else {
		minute.omitted++
	}
	l.kinds[kind] = minute
	return omitted, isAdmitted
}

func (c *consumer) logFailure(what string, err error) {
	level, perMinute, args := slog.LevelWarn, 1, []any{c.kind, c.name} // These are slog's keys and values.
	if crash := new(outcome.Crash); errors.As(err, &crash) {
		what, level, perMinute = "a call has crashed", slog.LevelError, panicsPerMinute
		args = append(args, "stack", crash.Stack)
	}
	omitted, isAdmitted := c.failures.admit(what, perMinute, time.Now())
	if !isAdmitted {
		return
	}
	if omitted > 0 {
		args = append(args, "not_logged", omitted)
	}
	c.log.Add(level, "health "+c.kind+": "+what, err, args...)
}
