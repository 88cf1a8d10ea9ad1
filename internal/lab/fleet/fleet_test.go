// Package fleet tests the witness on a real cluster. It waits through ten grace
// windows, and as a package of its own it does so beside the other tests.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/kvstore"
	"github.com/health/health/witness"
)

// Longer than a tuned client can take to reconnect.
const fleetGrace = 5 * time.Second

// A fleet is replicas with a proxy on every path: to etcd, and to each peer.
type fleet struct {
	t         *testing.T
	endpoints []string

	mu       sync.Mutex
	replicas []*replica
}

type replica struct {
	reg    *health.Registry
	server *httptest.Server
	etcd   lab.Link
	peers  map[*replica]lab.Link
}

func startFleet(t *testing.T, endpoints []string, n int) *fleet {
	f := &fleet{t: t, endpoints: endpoints}
	for range n {
		f.add()
	}
	for _, r := range f.replicas {
		r.reg.Start()
	}
	f.awaitHealthy()
	return f
}

func (f *fleet) add() *replica {
	t := f.t
	r := &replica{etcd: lab.LinkFor(t, f.endpoints...), peers: map[*replica]lab.Link{}}
	etcd := kvstore.New(lab.Dial(t, r.etcd.Addrs()...), kvstore.Config{})
	r.reg = health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("replica", len(f.replicas))})
	t.Cleanup(r.reg.Close)
	w, err := witness.NewFleet(r.reg, witness.Config{
		Peers: witness.PeersFunc(func(context.Context) (urls []string, _ error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			for _, link := range r.peers {
				urls = append(urls, "http://"+link[0].Addr())
			}
			return urls, nil
		}),
	})
	require.NoError(t, err)
	r.server = httptest.NewServer(w)
	t.Cleanup(r.server.Close)
	require.NoError(t, r.reg.Register(health.Check{Name: "etcd", Checker: w.Guard("etcd", etcd), Grace: fleetGrace, Interval: time.Second}))

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, other := range f.replicas {
		r.peers[other] = lab.LinkFor(t, other.server.Listener.Addr().String())
		other.peers[r] = lab.LinkFor(t, r.server.Listener.Addr().String())
	}
	f.replicas = append(f.replicas, r)
	return r
}

// silence drops all packets between r and its peers.
func (f *fleet) silence(r *replica) {
	for other, link := range r.peers {
		link.Blackhole()
		other.peers[r].Blackhole()
	}
}

func (f *fleet) awaitHealthy() {
	for _, r := range f.replicas {
		lab.Await(f.t, "the replica passes", func() bool { return r.reg.Report(health.Readiness).Status == health.Pass })
	}
}

func (r *replica) finds(want error) bool {
	res, _ := r.reg.Result("etcd")
	return errors.Is(res.Err, want)
}

func allReady(replicas []*replica) func() bool {
	return func() bool { return !slices.ContainsFunc(replicas, func(r *replica) bool { return !r.reg.IsReady() }) }
}

// TestWitnessOnARealCluster runs its cases at once, as they are long and idle.
func TestWitnessOnARealCluster(t *testing.T) {
	t.Parallel()
	endpoints := lab.ClusterFor(t, lab.Options{Members: 3}).Endpoints()
	var wg sync.WaitGroup
	defer wg.Wait()
	run := func(name string, n int, test func(*testing.T, *fleet)) {
		wg.Go(func() {
			t.Run(fmt.Sprint(n, " replicas, ", name), func(t *testing.T) { test(t, startFleet(t, endpoints, n)) })
		})
	}
	for _, n := range []int{2, 3, 5} {
		run("one cut off", n, testCutOff)
		run("rolling update and death", n, testChurnInAnOutage)
		for name, cut := range lab.Cuts {
			run("all "+name, n, func(t *testing.T, f *fleet) { testTotalOutage(t, f, cut) })
		}
	}
}

func testCutOff(t *testing.T, f *fleet) {
	victim, rest := f.replicas[0], f.replicas[1:]
	leaves := func(why string) {
		lab.Await(t, "the replica leaves", func() bool {
			require.True(t, allReady(rest)())
			return !victim.reg.IsReady()
		})
		assert.ErrorContains(t, victim.reg.Err(health.Readiness), fmt.Sprintf("cut off: %d of %[1]d peers %s", len(rest), why))
	}
	victim.etcd.Refuse()
	leaves("pass")
	require.NoError(t, victim.etcd.Heal())
	f.awaitHealthy()

	f.silence(victim)
	victim.etcd.Blackhole()
	leaves("are silent")
}

func testTotalOutage(t *testing.T, f *fleet, cut func(lab.Link)) {
	for _, r := range f.replicas {
		cut(r.etcd)
	}
	lab.Hold(t, 10*fleetGrace, "all serve", allReady(f.replicas))
	for _, r := range f.replicas {
		require.True(t, r.finds(witness.ErrSharedOutage))
	}

	// The last one recovers only after it has seen the others do so.
	last := f.replicas[0]
	for _, r := range f.replicas[1:] {
		require.NoError(t, r.etcd.Heal())
	}
	lab.Await(t, "its window opens", func() bool { require.True(t, allReady(f.replicas)()); return last.finds(witness.ErrCutOff) })
	require.NoError(t, last.etcd.Heal())
	lab.Hold(t, 2*fleetGrace, "all serve", allReady(f.replicas))
	f.awaitHealthy()
}

func testChurnInAnOutage(t *testing.T, f *fleet) {
	old := f.replicas
	for _, r := range old {
		r.etcd.Refuse()
	}
	for _, r := range old {
		lab.Await(t, "the outage is shared", func() bool { return r.finds(witness.ErrSharedOutage) })
	}
	old[0].reg.Close()
	f.silence(old[0]) // its machine is gone
	lab.Hold(t, 2*fleetGrace, "the survivors serve", allReady(old[1:]))

	for ; len(old) > 1; old = old[1:] {
		fresh := f.add()
		fresh.etcd.Refuse()
		fresh.reg.Start()
		old[0].reg.Close()
		old[0].server.Close()
		lab.Hold(t, fleetGrace+2*time.Second, "the rest serve", allReady(old[1:]))
		assert.False(t, fresh.reg.IsReady(), "it has no cache to serve from")
	}
}
