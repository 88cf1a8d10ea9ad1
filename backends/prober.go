package backends

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/usercode"
)

// A queue is a kind of target that is due for a probe. The queues take turns, so
// that a crowd of hanging addresses in one does not hold up the others.
type queue int

const (
	newPods queue = iota
	podsInUse
	failedPods
	theService
	queueKinds
)

// maxWait is how many timeouts an address stays in use while its probe cannot start.
const maxWait = 5

// A prober holds the targets that are due for a probe. The set's lock guards it.
type prober struct {
	queues  [queueKinds][]*target
	turn    queue
	running int
}

func (p *prober) pruneLocked() {
	for q := range p.queues {
		p.queues[q] = slices.DeleteFunc(p.queues[q], func(t *target) bool { return t.dropped })
	}
}

// nextLocked takes the target whose turn it is, or returns nil.
func (p *prober) nextLocked() *target {
	for range queueKinds {
		q := &p.queues[p.turn]
		p.turn = (p.turn + 1) % queueKinds
		for len(*q) > 0 {
			t := (*q)[0]
			if *q = (*q)[1:]; !t.dropped {
				return t
			}
		}
	}
	return nil
}

func (s *Set) startProbesLocked() {
	for s.running < s.cfg.Concurrency {
		t := s.nextLocked()
		if t == nil {
			return
		}
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
		t.cancel, t.current = cancel, true
		// The verdict does not wait for a probe that ignores its context.
		s.setAlarmLocked(&t.alarm, s.cfg.Timeout, func() { s.recordLocked(t, budget.ErrLate, maybeMesh) })
		s.running++
		go s.probe(ctx, t)
	}
}

func (s *Set) probe(ctx context.Context, t *target) {
	began := time.Now()
	usercode.Run(func() error { return s.cfg.Probe(ctx, t.addr) }, func(err error) {
		got := outcome.Of(err)
		next := began.Add(s.cfg.Interval)
		if got.Outcome.Works() {
			err = budget.Late(ctx)
		} else if got.RetryAfter > s.cfg.Interval {
			next = time.Now().Add(got.RetryAfter)
		}
		s.finish(t, next, err, clueIn(err))
	})
}

func clueIn(err error) clue {
	var status *httpprobe.StatusError
	switch {
	case err == nil:
		return noClue
	case errors.Is(err, health.ErrPanic), errors.As(err, &status) && status.Code != http.StatusBadGateway && status.Code != http.StatusServiceUnavailable:
		return noMesh
	default:
		return maybeMesh
	}
}

func (s *Set) finish(t *target, next time.Time, err error, c clue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.startProbesLocked()
	s.running--
	if t.dropped {
		return
	}
	t.cancel()
	t.alarm.stopLocked()
	s.recordLocked(t, err, c)
	if confirmed := t.ready && t.inUse; !confirmed && !t.dropped {
		s.setAlarmLocked(&t.alarm, time.Until(next), func() { s.enqueueLocked(t) })
	}
}

// enqueueLocked makes a target due for another probe.
func (s *Set) enqueueLocked(t *target) {
	q := failedPods
	if t == s.service {
		q = theService
	} else if t.inUse {
		q = podsInUse
	}
	s.queues[q] = append(s.queues[q], t)
	if t.inUse {
		s.setAlarmLocked(&t.alarm, maxWait*s.cfg.Timeout, func() {
			err := fmt.Errorf("%s could not be probed: raise Config.Concurrency, or make Config.Probe return when its context ends", t.addr)
			s.recordLocked(t, err, noClue)
		})
	}
}
