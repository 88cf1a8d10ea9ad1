package backends

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/usercode"
)

// A prober holds the targets that are due for a probe. The set's lock guards it.
type prober struct {
	fresh   []*target // never probed: these go first, however many others hang
	retries []*target
	running int
}

func (p *prober) prune() {
	dropped := func(t *target) bool { return t.dropped }
	p.fresh, p.retries = slices.DeleteFunc(p.fresh, dropped), slices.DeleteFunc(p.retries, dropped)
}

func (s *Set) startProbes() {
	for _, queue := range []*[]*target{&s.fresh, &s.retries} {
		for len(*queue) > 0 && s.running < s.cfg.Concurrency {
			t := (*queue)[0]
			if *queue = (*queue)[1:]; t.dropped {
				continue
			}
			ctx, cancel := context.WithTimeout(context.Background(), s.cfg.Timeout)
			t.stop, t.probedIn = cancel, s.suspicion
			s.running++
			go s.probe(ctx, t)
		}
	}
}

func (s *Set) probe(ctx context.Context, t *target) {
	began := time.Now()
	probe := health.CheckerFunc(func(ctx context.Context) error { return s.cfg.Probe(ctx, t.addr) })
	usercode.Call(ctx, probe, func(err error, crash *usercode.Crash) {
		if crash == nil && health.IsDegraded(err) {
			err = usercode.Late(ctx)
		}
		var status *httpprobe.StatusError
		answered := errors.As(err, &status)
		meshLike := !answered || status.Code == http.StatusBadGateway || status.Code == http.StatusServiceUnavailable
		s.finish(t, began, err, meshLike && crash == nil)
	})
}

func (s *Set) finish(t *target, began time.Time, err error, meshLike bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.startProbes()
	s.running--
	if t.dropped {
		return
	}
	t.stop()
	t.stop = nil
	if err != nil {
		timer := time.AfterFunc(s.cfg.Interval-time.Since(began), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.retries = append(s.retries, t)
			s.startProbes()
		})
		t.stop = func() { timer.Stop() }
	}
	s.record(t, err, meshLike)
}
