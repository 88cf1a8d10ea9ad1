package service

import (
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
)

// This file is the machine by which a consumer's sessions begin and end. It does no I/O and reads no clock.
//
//	            +------------ the session returns -------------+
//	            v                                              |
//	start --> waiting -- nothing stands in the way --> open -- the replica should take no more --> closing
//	           |  ^                                    |  |
//	   a drain |  +---- backingOff <-- it returns -----+  +-- it returns NoGrace --> dead
//	           v
//	        stopped

// A state is where the machine stands.
type state uint8

const (
	waiting    state = iota // There is no session, and one begins as soon as it may.
	open                    // A session runs.
	closing                 // Its context has ended, and it has yet to return.
	backingOff              // A session has returned by itself, and the next one is not yet due.
	dead                    // A session has said that only a restart can help.
	stopped                 // The replica drains.
)

// An action is what the machine asks of its driver.
type action uint8

const (
	carryOn action = iota
	beginSession
	endSession

	// handOver ends the session and the work in hand too, since that waits for what only the peers can reach.
	handOver
)

const (
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 10 * time.Second

	// A session that returns nil within atOnce, and has had no message, has not worked.
	atOnce = time.Second

	// An idle session works once it has been open for twice as long as the last one that failed, within these limits.
	shortestProof = 10 * time.Second
	longestProof  = 2 * time.Minute

	// restartAfter is how long sessions must fail here, and work on the peers, to fail liveness.
	restartAfter = 30 * time.Second

	// joinTime is how long a session gets to make a need pass, if that may depend on it.
	joinTime = time.Minute

	// After a handover for such a need, a session is tried after firstRejoin, doubling up to lastRejoin.
	firstRejoin = time.Minute
	lastRejoin  = 10 * time.Minute
)

// backoff returns the pause after that many failures in a row. The first costs nothing.
func backoff(failures int) time.Duration {
	if failures < 2 {
		return 0
	}
	return min(firstBackoff<<min(failures-2, 16), lastBackoff)
}

// A life is the state, with what decides the next one.
type life struct {
	state   state
	entered time.Time

	situation situation
	peers     peersWord

	// needsChanged is when the needs last began or ceased to work.
	needsChanged time.Time

	// fruitless counts the sessions in a row that have ended without doing any work.
	fruitless int

	// soundSince is when sessions began to work. It is zero if they fail, or have yet to show that they work.
	soundSince time.Time
	hasWorked  bool
	failures   sessionFailures

	// rejoinPause is not zero while the consumer has left its share to the peers, for lack of a need.
	rejoinPause time.Duration
}

// sessionFailures are those since a session last worked.
type sessionFailures struct {
	count       int
	first, last time.Time
	lastLength  time.Duration
	cause       error
}

// progress says how far a session has got.
type progress uint8

const (
	noMessage progress = iota
	gotMessage
	handledMessage
)

func (l *life) enter(next state, now time.Time) { l.state, l.entered = next, now }

// step moves the machine by the present situation. got is the progress of the session, if one runs.
func (l *life) step(s situation, got progress, now time.Time) action {
	if l.needsChanged.IsZero() || s.needsWork() != l.situation.needsWork() {
		l.needsChanged = now
	}
	l.situation = s
	if s.needsWork() {
		l.rejoinPause = 0
	}
	if l.state == backingOff && (s.draining || now.Sub(l.entered) >= backoff(l.fruitless)) {
		l.enter(waiting, now)
	}

	switch {
	case l.state == open:
		return l.stepOpen(got, now)
	case l.state == waiting && s.draining:
		l.enter(stopped, now)
	case l.state == waiting && s.allowsSession() && l.mayRejoin(now):
		l.enter(open, now)
		return beginSession
	}
	return carryOn
}

func (l *life) stepOpen(got progress, now time.Time) action {
	proof := min(max(2*l.failures.lastLength, shortestProof), longestProof)
	if got != noMessage || now.Sub(l.entered) >= proof {
		l.noteSound(now)
	}
	switch {
	case !l.situation.allowsSession():
		l.enter(closing, now)
		return endSession
	case l.isCutOff(now):
		l.rejoinPause = min(max(2*l.rejoinPause, firstRejoin), lastRejoin)
		l.enter(closing, now)
		return handOver
	default:
		return carryOn
	}
}

// isCutOff reports whether a need has not worked here for its whole grace, in which it has worked for the peers.
func (l *life) isCutOff(now time.Time) bool {
	s := l.situation
	if s.needsWork() || s.sharedOutage {
		return false
	}
	if s.mayAwaitSession && now.Sub(l.entered) < joinTime {
		return false
	}
	return now.Sub(l.needsChanged) >= s.grace && l.peers.isFresh(now) && l.peers.needsWorkFor >= s.grace
}

// mayRejoin keeps a consumer that has handed over out until its needs work. If those may be
// waiting for a session, it has to try one now and then.
func (l *life) mayRejoin(now time.Time) bool {
	return l.rejoinPause == 0 || l.situation.mayAwaitSession && now.Sub(l.entered) >= l.rejoinPause
}

func (l *life) noteSound(now time.Time) {
	l.hasWorked = true
	l.failures = sessionFailures{}
	if l.soundSince.IsZero() {
		l.soundSince = now
	}
}

var errEndedAtOnce = errors.New("it has returned nil at once, without a message")

// sessionReturned moves the machine by the end of a session. It returns the session's fault, if it has one.
func (l *life) sessionReturned(err error, got progress, now time.Time) error {
	if l.state == closing {
		l.enter(waiting, now)
		return nil
	}
	length := now.Sub(l.entered)
	if err == nil && length < atOnce && got == noMessage {
		err = errEndedAtOnce
	}
	l.fruitless++
	if got == handledMessage || err == nil && length >= atOnce || length >= longestProof {
		l.fruitless = 0
	}
	l.enter(backingOff, now)

	switch {
	case asksForRestart(err):
		l.noteFailure(err, length, now)
		l.enter(dead, now)
	case err != nil && got == noMessage:
		l.noteFailure(err, length, now)
	default: // A session that a bad message has ended was connected, so a restart would not help it.
		l.noteSound(now)
	}
	return err
}

func (l *life) noteFailure(err error, length time.Duration, now time.Time) {
	f := &l.failures
	if f.count == 0 {
		f.first = now
	}
	f.count++
	f.last, f.lastLength, f.cause = now, length, err
	l.soundSince = time.Time{}
}

// asksForRestart reports whether a session's error is marked NoGrace, and is not just that of a message.
func asksForRestart(err error) bool {
	return health.OutcomeOf(err) == health.OutcomeNoGrace && !errors.As(err, new(hopelessMessage))
}

// keepsFailing reports whether the failures of sessions are worth a word.
func (l *life) keepsFailing() bool {
	f := l.failures
	return f.count >= 3 || f.last.Sub(f.first) >= shortestProof
}

// failsAlone reports whether a restart is likely to mend the sessions.
func (l *life) failsAlone(now time.Time) bool {
	f, s := l.failures, l.situation
	hasOtherCause := !s.needsWork() && !s.mayAwaitSession
	if !l.hasWorked || hasOtherCause || !l.peers.isFresh(now) {
		return false
	}
	peersSoundSince := l.peers.at.Add(-l.peers.soundFor)
	return l.peers.soundFor > 0 && f.last.Sub(f.first) >= restartAfter && f.last.Sub(peersSoundSince) >= restartAfter
}

// wantsPeers reports whether the peers' word could change anything.
func (l *life) wantsPeers(now time.Time) bool {
	s := l.situation
	mayBeCutOff := l.state == open && !s.needsWork() && !s.sharedOutage && now.Sub(l.needsChanged) >= s.grace-askEvery
	return mayBeCutOff || l.state != dead && l.hasWorked && l.keepsFailing()
}

// condition returns what the consumer's check is to say of its sessions, or nil.
func (l *life) condition(now time.Time) error {
	f, s := l.failures, l.situation
	switch {
	case l.state == dead:
		return health.WithReason(explained{"a session has asked for a restart", f.cause}, "session has given up")
	case l.keepsFailing() && l.failsAlone(now):
		err := explained{fmt.Sprint(f.count, " sessions in a row have failed, while those of the peers stay open"), f.cause}
		return health.OutcomeFailed.Mark(health.WithReason(err, "sessions fail only here"))
	case l.keepsFailing():
		return warning("sessions fail", explained{fmt.Sprint(f.count, " sessions in a row have failed"), f.cause})
	case s.resting:
		return warning("resting", errors.New("it takes no messages for a while, since they fail only here"))
	case l.rejoinPause > 0:
		return warning("cut off", fmt.Errorf("its peers have its share until the check %s works", s.lacking))
	case !s.needsWork() && (l.state == open || l.hasWorked && !s.draining):
		return warning("paused", fmt.Errorf("paused until the check %s works", s.lacking))
	default:
		return nil
	}
}

func warning(reason string, err error) error { return health.Degraded(health.WithReason(err, reason)) }

// An explained error wraps one of the application's. Unlike fmt.Errorf, making one does not call
// the cause's Error method, which may block.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text + ": " + e.cause.Error() }
func (e explained) Unwrap() error { return e.cause }
