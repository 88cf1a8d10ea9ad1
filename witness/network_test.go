package witness_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

var errDown = errors.New("down")

const grace = 30 * time.Second

// A fleet is real registries and witnesses, joined by a network in memory.
type fleet struct {
	replicas []*replica
	byHost   map[string]*replica
}

type replica struct {
	fleet   *fleet
	etcd    healthtest.Fake
	witness guarded
	reg     *health.Registry
	zone    atomic.Int32 // packets between zones are dropped

	mu   sync.Mutex
	sent []time.Time
	to   []string
}

// A guarded is a fleet with one guard, which is called "etcd".
type guarded struct {
	health.Checker
	http.Handler
}

func newGuarded(t *testing.T, reg *health.Registry, inner health.Checker, cfg witness.Config) guarded {
	fleet, err := witness.NewFleet(reg, cfg)
	require.NoError(t, err)
	return guarded{fleet.Guard("etcd", inner), fleet}
}

// unregistered returns one of a replica that is ready, for a test to call itself.
func unregistered(t *testing.T, inner health.Checker, cfg witness.Config) guarded {
	return newGuarded(t, healthtest.New(t), inner, cfg)
}

// newFleet returns n started replicas with the default timings, which have met.
func newFleet(t *testing.T, n int, cfg witness.Config) *fleet {
	f := &fleet{byHost: map[string]*replica{}}
	urls := make([]string, n)
	for i := range urls {
		urls[i] = fmt.Sprint("http://r", i)
	}
	if cfg.Peers == nil {
		cfg.Peers = witness.Static(urls...)
	}
	for _, url := range urls {
		r := &replica{fleet: f, reg: health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})}
		t.Cleanup(r.reg.Close)
		cfg.Client = &http.Client{Transport: r}
		r.witness = newGuarded(t, r.reg, &r.etcd, cfg)
		require.NoError(t, r.reg.Register(health.Check{Name: "etcd", Checker: r.witness, Grace: grace}))
		f.replicas, f.byHost[url[len("http://"):]] = append(f.replicas, r), r
	}
	for _, r := range f.replicas {
		r.reg.Start()
	}
	synctest.Wait()
	return f
}

func (r *replica) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	r.sent, r.to = append(r.sent, time.Now()), append(r.to, req.URL.Host)
	r.mu.Unlock()
	peer := r.fleet.byHost[req.URL.Host]
	if peer.zone.Load() != r.zone.Load() {
		return silence(req)
	}
	return serve(peer.witness)(req)
}

// A network answers requests in memory.
type network func(*http.Request) (*http.Response, error)

func (n network) RoundTrip(req *http.Request) (*http.Response, error) { return n(req) }

func serve(h http.Handler) network {
	return func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req)
		return w.Result(), nil
	}
}

func silence(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, req.Context().Err()
}

// traffic returns when and where the replica has sent requests since the last call.
func (r *replica) traffic() (sent []time.Time, to []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sent, to, r.sent, r.to = r.sent, r.to, nil, nil
	return sent, to
}

func (r *replica) err() error {
	res, _ := r.reg.Result("etcd")
	return res.Err
}

func breakEtcd(replicas ...*replica) {
	for _, r := range replicas {
		r.etcd.Fail(errDown)
	}
}

func unready(replicas []*replica) (n int) {
	for _, r := range replicas {
		if !r.reg.IsReady() {
			n++
		}
	}
	return n
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func attempt(c health.Checker) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	return c.Check(ctx)
}

func request(url string) *http.Request { return httptest.NewRequest(http.MethodGet, url, nil) }

func mostWithin(span time.Duration, times []time.Time) (most int) {
	first := 0
	for last := range times {
		for times[last].Sub(times[first]) >= span {
			first++
		}
		most = max(most, last-first+1)
	}
	return most
}
