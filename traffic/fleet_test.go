package traffic_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

var errBroken = errors.New("broken")

const step = 250 * time.Millisecond

// A fleet is real registries, witnesses and checkers, behind a balancer that sends requests
// only to those that are ready.
type fleet struct {
	t        *testing.T
	rng      *rand.Rand
	replicas []*replica
	check    health.Check
	peers    witness.Peers
	hosts    sync.Map
	mostOut  int
}

type replica struct {
	reg     *health.Registry
	checker *traffic.Checker
	rate    float64      // requests a second
	failing float64      // the share of them
	handler http.Handler // if set, it serves them

	owed              float64
	servedWhileBroken time.Duration
}

func newFleet(t *testing.T, n int, rate float64, seed uint64, check health.Check) *fleet {
	f := &fleet{t: t, rng: rand.New(rand.NewPCG(seed, uint64(n))), replicas: make([]*replica, n), check: check}
	urls := make([]string, n)
	for i := range urls {
		urls[i] = fmt.Sprint("http://r", i)
	}
	f.peers = witness.Static(urls...)
	for i := range n {
		f.renew(i, rate)
	}
	f.pass(time.Duration(float64(30*time.Second)/min(rate, 5)) + time.Duration(f.rng.IntN(20))*step)
	return f
}

func (f *fleet) renew(i int, rate float64) *replica {
	if old := f.replicas[i]; old != nil {
		old.reg.Close()
	}
	r := &replica{rate: rate, owed: f.rng.Float64(), reg: health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})}
	f.t.Cleanup(r.reg.Close)
	peers, err := witness.NewFleet(r.reg, witness.Config{Peers: f.peers, Token: "secret", Client: &http.Client{Transport: f}})
	require.NoError(f.t, err)
	r.checker = traffic.New(peers, traffic.Config{})
	check := f.check
	check.Name, check.Checker = "traffic", r.checker
	require.NoError(f.t, r.reg.Register(check))
	f.hosts.Store(fmt.Sprint("r", i), peers)
	r.reg.Start()
	f.replicas[i] = r
	return r
}

func (f *fleet) RoundTrip(req *http.Request) (*http.Response, error) {
	peer, up := f.hosts.Load(req.URL.Host)
	if !up {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	w := httptest.NewRecorder()
	peer.(http.Handler).ServeHTTP(w, req)
	return w.Result(), nil
}

// kill makes a replica silent.
func (f *fleet) kill(i int) {
	f.hosts.Delete(fmt.Sprint("r", i))
	f.replicas[i].reg.Close()
}

func (f *fleet) pass(d time.Duration) {
	for range d / step {
		out := 0
		for _, r := range f.replicas {
			if r.reg.IsReady() {
				f.serve(r)
			} else if r.result().Status == health.Fail && !r.reg.IsClosed() {
				out++
			}
		}
		f.mostOut = max(f.mostOut, out)
		time.Sleep(step)
		synctest.Wait()
	}
}

func (f *fleet) serve(r *replica) {
	if r.failing > 0 {
		r.servedWhileBroken += step
	}
	for r.owed += r.rate * step.Seconds(); r.owed >= 1; r.owed-- {
		fails := f.rng.Float64() < r.failing
		switch {
		case r.handler != nil:
			handler := r.handler
			if fails {
				handler = status(http.StatusInternalServerError)
			}
			go r.checker.Wrap(handler).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(f.t.Context(), http.MethodGet, "/", nil))
		case fails:
			r.checker.Record(errBroken)
		default:
			r.checker.Record(nil)
		}
	}
}

// until returns how long it took for a replica's readiness to be as wanted.
func (f *fleet) until(r *replica, ready bool, limit time.Duration) (took time.Duration) {
	f.t.Helper()
	for ; r.reg.IsReady() != ready; took += step {
		require.Less(f.t, took, limit, "%d replicas; waiting for ready=%v: %v", len(f.replicas), ready, r.result().Err)
		f.pass(step)
	}
	return took
}

func (f *fleet) failAll(share float64) {
	for _, r := range f.replicas {
		r.failing = share
	}
}

func (r *replica) result() health.Result {
	res, _ := r.reg.Result("traffic")
	return res
}

// waits answers after d, or never if the test ends first.
func waits(d time.Duration) http.HandlerFunc {
	return func(_ http.ResponseWriter, req *http.Request) {
		ctx, cancel := context.WithTimeout(req.Context(), d)
		defer cancel()
		<-ctx.Done()
	}
}
