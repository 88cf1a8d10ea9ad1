package backends

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/usercode"
)

// A queue is a kind of target that is due for a probe. The queues take turns, and
// have a share of the places each, so that a crowd of hanging addresses in one does
// not hold up the others.
type queue int

const (
	newPods queue = iota
	podsInUse
	failedPods
	silentPods // their last probe failed, and slowly
	theService
	queueKinds
)

// maxWait is how many timeouts an address stays in use while its probe cannot start.
const maxWait = 5

// A prober holds the targets that are due for a probe. The set's lock guards it.
type prober struct {
	queues  [queueKinds][]*target
	turn    queue
	running [queueKinds]int
}

func (p *prober) pruneLocked() {
	for q := range p.queues {
		p.queues[q] = slices.DeleteFunc(p.queues[q], func(t *target) bool { return t.dropped })
	}
}

// runningLocked returns how many probes are running.
func (p *prober) runningLocked() (all int) {
	for _, n := range p.running {
		all += n
	}
	return all
}

// hasRoomLocked reports whether a probe from a queue may start.
func (s *Set) hasRoomLocked(q queue) bool {
	all, quarter := s.cfg.Concurrency, s.cfg.Concurrency/4
	unused := s.running[newPods] + s.running[failedPods] + s.running[silentPods]
	switch {
	case s.runningLocked() == all:
		return false
	case q == podsInUse || q == theService || s.Snapshot().Len() == 0:
		return true
	}
	return unused < all-quarter && (q != silentPods || s.running[q] < max(quarter, 1))
}

// nextLocked takes the target whose turn it is, or returns nil.
func (s *Set) nextLocked() (*target, queue) {
	for range queueKinds {
		q := s.turn
		s.turn = (s.turn + 1) % queueKinds
		for len(s.queues[q]) > 0 && s.hasRoomLocked(q) {
			t := s.queues[q][0]
			s.queues[q] = s.queues[q][1:]
			if !t.dropped {
				return t, q
			}
		}
	}
	return nil, 0
}

func (s *Set) startProbesLocked() {
	for t, q := s.nextLocked(); t != nil; t, q = s.nextLocked() {
		ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
		t.cancel, t.current = cancel, true
		// The verdict does not wait for a probe that ignores its context.
		s.setAlarmLocked(&t.alarm, s.cfg.Timeout, func() { s.recordLocked(t, checkkit.ErrLate, maybeMesh) })
		s.running[q]++
		go s.probe(ctx, t, q, s.control != nil && t != s.service && !t.ready && !t.telling)
	}
}

func (s *Set) probe(ctx context.Context, t *target, from queue, doubted bool) {
	began := time.Now()
	usercode.Run(func() error {
		err := s.cfg.Probe(ctx, t.addr)
		if err == nil && doubted {
			return s.control(ctx, t.addr)
		}
		return err
	}, func(err error) {
		rest := s.cfg.Interval - time.Since(began)
		if health.OutcomeOf(err).Works() {
			err = nil
			if checkkit.Ended(ctx) != nil {
				err = checkkit.ErrLate
			}
		} else if pause := health.RetryAfterOf(err); pause > s.cfg.Interval {
			rest = pause
		}
		clue, slow := clueIn(err), time.Since(began) > s.cfg.Timeout/2
		told := doubted && (err == nil || isRefusal(err))

		s.mu.Lock()
		defer s.mu.Unlock()
		defer s.startProbesLocked()
		t.telling = t.telling || told
		t.slow = slow
		s.running[from]--
		if !t.dropped {
			s.finishLocked(t, err, clue)
		}
		if confirmed := t.ready && t.inUse.Load(); !confirmed && !t.dropped {
			s.setAlarmLocked(&t.alarm, rest, func() { s.becomeDueLocked(t) })
		}
	})
}

func (s *Set) finishLocked(t *target, err error, c clue) {
	t.cancel()
	t.alarm.stopLocked()
	s.recordLocked(t, err, c)
}

func clueIn(err error) clue {
	var status *httpprobe.StatusError
	switch {
	case err == nil:
		return noClue
	case errors.Is(err, health.ErrPanic), errors.Is(err, errCatchAll),
		errors.As(err, &status) && status.Code != http.StatusBadGateway && status.Code != http.StatusServiceUnavailable:
		return noMesh
	default:
		return maybeMesh
	}
}

// enqueueLocked has a target probed as soon as there is room.
func (s *Set) enqueueLocked(t *target) {
	q := failedPods
	switch {
	case t == s.service:
		q = theService
	case t.inUse.Load():
		q = podsInUse
	case t.slow:
		q = silentPods
	}
	s.queues[q] = append(s.queues[q], t)
	if t.inUse.Load() {
		s.setAlarmLocked(&t.alarm, maxWait*s.cfg.Timeout, func() {
			err := fmt.Errorf("%s could not be probed: raise Config.Concurrency, "+
				"or make Config.Probe return when its context ends", t.addr)
			s.recordLocked(t, err, noClue)
		})
	}
}
