package backends

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/httpprobe"
)

// This file makes one probe, and reads its result.

// goProbeLocked probes a target on a goroutine of its own, and then acts on the result.
func (s *Set) goProbeLocked(ctx context.Context, t *target, from queue) {
	// A pass that would overrule Kubernetes counts only if the pod's /readyz is a real one.
	overrules := t != s.service && !t.ready
	mustVerify := overrules && s.verify != nil && !t.verified
	var began time.Time
	probe := func() error {
		began = time.Now()
		err := s.cfg.Probe(ctx, t.addr)
		if err == nil && mustVerify {
			return s.verify(ctx, t.addr)
		}
		return err
	}
	checkkit.Go(probe, func(err error) {
		result := s.interpret(ctx, err, time.Since(began))
		if mustVerify {
			result.verified = result.err == nil || isRefusal(result.err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		defer s.startProbesLocked()
		s.running[from]--
		s.finishLocked(t, result)
	})
}

// A probeResult is what one probe has shown.
type probeResult struct {
	err      error // nil after a pass
	clue     clue
	slow     bool          // It took more than half its time.
	verified bool          // It showed that the pod's /readyz is a real one.
	pause    time.Duration // until the next probe
}

// interpret reads a probe's error. That may run the user's code, so the lock must not be held.
func (s *Set) interpret(ctx context.Context, err error, took time.Duration) probeResult {
	result := probeResult{slow: took > s.cfg.Timeout/2, pause: s.cfg.Interval - took}
	if !health.OutcomeOf(err).Works() {
		result.err = err
		if pause := health.RetryAfterOf(err); pause > s.cfg.Interval {
			result.pause = pause
		}
	} else if checkkit.Ended(ctx) != nil {
		result.err = checkkit.ErrLate
	}
	result.clue = clueIn(result.err)
	return result
}

// finishLocked records the result of a probe, and plans the next one if the target needs it.
func (s *Set) finishLocked(t *target, result probeResult) {
	t.verified = t.verified || result.verified
	t.slow = result.slow
	if t.dropped {
		return
	}
	t.cancel()
	t.alarm.stopLocked()
	s.recordLocked(t, result.err, result.clue)

	// Recording may have changed the route, and so have dropped the target.
	confirmed := t.ready && t.inUse.Load()
	if !confirmed && !t.dropped {
		s.setAlarmLocked(&t.alarm, result.pause, func() { s.becomeDueLocked(t) })
	}
}

// clueIn returns what a probe's error says about a mesh.
func clueIn(err error) clue {
	var status *httpprobe.StatusError
	switch {
	case err == nil:
		return noClue
	case errors.Is(err, health.ErrPanic), errors.Is(err, errCatchAll):
		return noMesh
	case !errors.As(err, &status):
		return maybeMesh // There was no answer.
	case status.Code == http.StatusBadGateway, status.Code == http.StatusServiceUnavailable:
		return maybeMesh
	default:
		return noMesh
	}
}
