package health

import (
	"time"

	"github.com/health/health/internal/grace"
	"github.com/health/health/internal/logqueue"
)

// settings are what was asked of a check.
type settings struct {
	Check                // as in force, after the variables and the defaults
	heldByFlag bool      // only Flag keeps it from being enforced
	written    *tunables // as the code has them; nil if the variables change nothing
}

// tunables are the fields of a Check that variables can replace.
type tunables struct {
	mode                                    Mode
	grace, interval, timeout, retryInterval time.Duration
	successThreshold                        int
}

func tunablesOf(c *Check) tunables {
	return tunables{c.Mode, c.Grace, c.Interval, c.Timeout, c.RetryInterval, c.SuccessThreshold}
}

// asWritten returns the check as it would be without any variable.
func (s *settings) asWritten() Check {
	c := s.Check
	if w := s.written; w != nil {
		c.Mode, c.Grace, c.Interval, c.Timeout = w.mode, w.grace, w.interval, w.timeout
		c.RetryInterval, c.SuccessThreshold = w.retryInterval, w.successThreshold
	}
	return c
}

// sameAs compares two settings of one check.
func (s *settings) sameAs(other *settings) bool {
	return tunablesOf(&s.Check) == tunablesOf(&other.Check) && s.heldByFlag == other.heldByFlag
}

// source returns the checker, if it is one of ours that can be read in place.
// It matches the concrete type: a checker that merely embeds a Gate may have a
// Check method of its own, and must be called.
func (s *settings) source() source {
	switch checker := s.Checker.(type) {
	case *Gate:
		if checker != nil {
			return checker
		}
	case *Heartbeat:
		if checker != nil {
			return checker
		}
	}
	return nil
}

func (s *settings) policy() grace.Policy {
	p := grace.Policy{Grace: s.Grace, Threshold: s.SuccessThreshold, Unearned: s.Probes&Liveness != 0}
	if _, ok := s.Checker.(*Gate); ok {
		p.Threshold = 1
	}
	return p
}

const minRetry = 10 * time.Millisecond

// pause returns the time between two attempts, before jitter. waited is how
// long a first pass has been awaited, if it still is.
func (s *settings) pause(now summary, waited time.Duration) time.Duration {
	switch {
	case !now.awaited && (now.status == Pass || now.status == Warn):
		return s.Interval
	case s.RetryInterval != 0:
		return s.RetryInterval
	case now.awaited:
		return min(max(waited/10, minRetry), s.Interval, time.Second)
	default:
		return min(s.Interval, time.Second)
	}
}

func (s *settings) warnOfUnits(log *logqueue.Queue) {
	for _, d := range s.durations() {
		log.WarnOfUnit(d.field, d.value, "check", s.Name)
	}
	if h, ok := s.source().(*Heartbeat); ok {
		log.WarnOfUnit("maxSilence", h.maxSilence, "check", s.Name)
	}
}
