package kube

import (
	"errors"
	"time"

	"github.com/health/health"
	"github.com/health/health/kube/internal/watchdog"
)

// This file is what a Lease remembers from one attempt to the next.

// A term is what a lease says. It has no holder if the lease is missing or released.
type term struct {
	holder   string
	renewed  int64 // It is by the holder's clock, so we only look whether it changes.
	duration time.Duration
}

// sightings are what the attempts so far add up to. The times are by our clock,
// and leave out those in which the lease could not be read.
type sightings struct {
	term                       // It is the last that was read.
	termSince    time.Time     // It is when that term was first seen.
	heldDuration time.Duration // It is the duration of the last term that had a holder, or zero.
	deposedSince time.Time     // It is since when this replica has led without being the holder, or zero.

	lastRead     time.Time // It is when the lease was last read.
	unread       bool      // An attempt has failed to read it since.
	refusedSince time.Time // It is when the server first refused such an attempt, or zero.

	failure error // It is the last verdict, if that was a failure.
}

func (s *sightings) hasHadHolder() bool { return s.heldDuration > 0 }

// noteTerm records a reading of the lease. deposed says that this replica leads without being its holder.
func (s *sightings) noteTerm(present term, deposed bool) {
	now := time.Now()
	if s.unread && !s.lastRead.IsZero() {
		s.leaveOut(now.Sub(s.lastRead))
	}
	s.lastRead = now
	s.unread = false
	s.refusedSince = time.Time{}

	if s.term != present || s.termSince.IsZero() {
		s.term = present
		s.termSince = now
	}
	if present.holder != "" {
		s.heldDuration = max(present.duration, time.Second)
	}
	if !deposed {
		s.deposedSince = time.Time{}
	} else if s.deposedSince.IsZero() {
		s.deposedSince = now
	}
}

// leaveOut keeps a time in which the lease could not be read from counting against anybody.
func (s *sightings) leaveOut(gap time.Duration) {
	s.termSince = s.termSince.Add(gap)
	if !s.deposedSince.IsZero() {
		s.deposedSince = s.deposedSince.Add(gap)
	}
}

// noteSilence records an attempt that could not read the lease.
func (s *sightings) noteSilence(refused bool) {
	s.unread = true
	if refused && s.refusedSince.IsZero() {
		s.refusedSince = time.Now()
	}
}

// noteVerdict remembers a failure, so that it stands while the lease cannot be read.
func (s *sightings) noteVerdict(verdict error) {
	s.failure = nil
	if health.OutcomeOf(verdict).Fails() {
		s.failure = verdict
	}
}

// judgeSilence returns the verdict of an attempt that could not read the lease, because of err.
func (s *sightings) judgeSilence(err error, refused bool, margin time.Duration) error {
	wasIncurable := errors.As(s.failure, new(watchdog.Incurable))
	refusedTooLong := refused && time.Since(s.refusedSince) > margin
	switch {
	case refused && wasIncurable:
		// The failure stands, and the refusal is the better explanation of it.
		return watchdog.Incurable{Err: err}
	case s.failure != nil:
		return s.failure
	case !s.hasHadHolder(), refusedTooLong:
		return watchdog.Incurable{Err: err}
	}
	return health.Degraded(err)
}
