package backends_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/healthtest"
	"github.com/health/health/httpprobe"
)

func Example() {
	set, err := backends.New(backends.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer set.Close()

	// On each change of the EndpointSlice:
	if err := set.Update([]string{"127.0.0.1:8081"}, nil); err != nil {
		log.Print(err)
	}

	// For each request:
	pods := set.Snapshot()
	for ; pods.Len() == 0; pods = set.Snapshot() {
		<-pods.Changed()
	}
	fmt.Println(pods.At(0))
	// Output: 127.0.0.1:8081
}

const a, b, c, service = "a:80", "b:80", "c:80", "service:80"

var errRefused = errors.New("refused")

// A rig is a set whose probes reach a fake for each address.
type rig struct {
	*backends.Set
	t     *testing.T
	fakes sync.Map
}

func newRig(t *testing.T, cfg backends.Config) *rig {
	r := &rig{t: t}
	if cfg.Probe == nil {
		cfg.Probe = func(ctx context.Context, addr string) error { return r.pod(addr).Check(ctx) }
	}
	cfg.Service = service
	var err error
	r.Set, err = backends.New(cfg)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) pod(addr string) *healthtest.Fake {
	f, _ := r.fakes.LoadOrStore(addr, new(healthtest.Fake))
	return f.(*healthtest.Fake)
}

func (r *rig) update(ready []string, notReady ...string) {
	require.NoError(r.t, r.Update(ready, notReady))
}
func (r *rig) now() []string { return slices.Sorted(r.Snapshot().All()) }

func (r *rig) after(d time.Duration) []string {
	time.Sleep(d)
	synctest.Wait()
	return r.now()
}

func list(addrs ...string) []string { return addrs }

func many(n int) (addrs []string) {
	for i := range n {
		addrs = append(addrs, fmt.Sprint("pod-", i, ":80"))
	}
	return addrs
}

func TestReadyIsTrustedAndNotReadyIsAdmittedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, backends.Config{})
		r.pod(b).Script(errRefused, errRefused, nil)
		r.update(list(a), b)
		assert.Equal(t, list(a), r.now())
		assert.Equal(t, list(a), r.after(399*time.Millisecond))
		assert.Equal(t, list(a, b), r.after(time.Millisecond))

		r.pod(b).Fail(errRefused)
		r.update(list(a, b))
		assert.Equal(t, list(a, b), r.after(time.Hour))
		assert.Equal(t, []int{0, 3}, []int{r.pod(a).Calls(), r.pod(b).Calls()}, "no probe once all are confirmed")

		r.update(list(b), a)
		r.update(list(b), a, b)
		assert.Empty(t, r.after(time.Second), "a probe that passes while Kubernetes takes its pod out cannot tell")
		r.pod(a).Script(errRefused, nil)
		assert.Equal(t, list(a), r.after(time.Second), "one that fails and then passes can")
		r.update(list(b))
		calls := r.pod(b).Calls()
		assert.Equal(t, list(b), r.after(time.Hour))
		assert.Equal(t, calls, r.pod(b).Calls())
	})
}

func TestEarlyAdmissionCanBeTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, backends.Config{NoEarlyAdmission: true})
		r.update(list(a), b)
		assert.Equal(t, list(a), r.after(time.Hour))
		assert.Zero(t, r.pod(b).Calls())
	})
}

func TestMeshOnUsesOnlyTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, backends.Config{Mesh: backends.MeshOn})
		assert.Empty(t, r.after(time.Hour))
		r.update(list(a), b)
		assert.Equal(t, list(service), r.after(time.Hour))
		r.update(list(b))
		assert.Equal(t, list(service), r.now())
		assert.Equal(t, []int{0, 0, 1}, []int{r.pod(a).Calls(), r.pod(b).Calls(), r.pod(service).Calls()})

		r.pod(service).Fail(errRefused)
		r.update(nil, b)
		assert.Empty(t, r.after(time.Second))
		r.pod(service).Pass()
		r.update(nil)
		assert.Empty(t, r.after(time.Hour))
	})
}

func TestMeshAuto(t *testing.T) {
	status := func(code int) error { return &httpprobe.StatusError{Code: code} }
	for name, tc := range map[string]struct {
		a, b, service error
		want, later   []string
	}{
		"no mesh":                {nil, nil, nil, list(a, b), list(a, b, c)},
		"one passes":             {nil, status(503), nil, list(a), list(a, b, c)},
		"a mesh":                 {status(502), status(503), nil, list(service), list(service)},
		"a silent mesh":          {errRefused, context.DeadlineExceeded, nil, list(service), list(service)},
		"the pod itself answers": {status(503), status(500), nil, nil, list(a, b, c)},
		"nothing is up":          {errRefused, errRefused, errRefused, nil, list(a, b, c)},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, backends.Config{Mesh: backends.MeshAuto})
			r.pod(a).Script(tc.a)
			r.pod(b).Script(tc.b)
			r.pod(service).Script(tc.service)
			r.update(list(a), b)
			assert.Equal(t, tc.want, r.after(time.Second), name)

			r.pod(a).Pass()
			r.pod(b).Pass()
			r.update(list(a, c), b)
			assert.Equal(t, tc.later, r.after(time.Second), name)
			r.update(list(a, b, c))
			calls := func() int { return r.pod(a).Calls() + r.pod(b).Calls() + r.pod(c).Calls() + r.pod(service).Calls() }
			before := calls()
			r.after(time.Hour)
			assert.Equal(t, before, calls(), name)
		})
	}
}

func TestPodsThatRecoverWithTheServiceAreNoMesh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var up atomic.Bool
		r := newRig(t, backends.Config{Mesh: backends.MeshAuto, Probe: func(_ context.Context, addr string) error {
			if addr == service {
				up.Store(true)
			}
			if !up.Load() {
				return errRefused
			}
			return nil
		}})
		r.update(list(a, b))
		assert.Equal(t, list(a, b), r.after(time.Second))
	})
}

func TestALateResultForARemovedAddressIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		r := newRig(t, backends.Config{Probe: func(context.Context, string) error {
			if calls.Add(1) == 1 {
				time.Sleep(100 * time.Millisecond)
				return nil
			}
			panic("the address now belongs to another pod")
		}})
		r.update(nil, a)
		synctest.Wait()
		r.update(nil)
		r.update(nil, a)
		assert.Empty(t, r.after(time.Second))
		assert.ErrorIs(t, r.Check(t.Context()), health.ErrPanic)
	})
}

func TestConcurrencyIsBoundedAndNewAddressesGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running atomic.Int32
		r := newRig(t, backends.Config{Concurrency: 10, Probe: func(ctx context.Context, addr string) error {
			assert.LessOrEqual(t, running.Add(1), int32(10))
			defer running.Add(-1)
			if addr != a {
				<-ctx.Done()
			}
			return ctx.Err()
		}})
		r.update(nil, many(500)...)
		r.after(time.Minute)
		assert.EqualValues(t, 10, running.Load())
		r.update(nil, append(many(500), a)...)
		assert.Equal(t, list(a), r.after(300*time.Millisecond))

		r.Close()
		assert.Equal(t, list(a), r.after(0))
		assert.Zero(t, running.Load())
		assert.ErrorIs(t, r.Update(nil, nil), health.ErrClosed)
	})
}

func TestSnapshotsAndTheCallersSlicesNeverChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, backends.Config{})
		ready, notReady := list(b, a, b), list(c)
		r.pod(c).Hang()
		r.update(ready, notReady...)
		assert.Equal(t, list(b, a, b, c), append(ready, notReady...))
		ready[0], notReady[0] = "x:1", "y:1"

		first := r.Snapshot()
		r.update(list(a, b), c)
		assert.Same(t, first, r.Snapshot(), "no change, so no notification")
		time.AfterFunc(time.Second, r.pod(c).Pass)
		<-first.Changed()
		assert.Equal(t, list(a, b, c), r.now())
		assert.Equal(t, list(a, b), slices.Sorted(first.All()))
		assert.Zero(t, testing.AllocsPerRun(10, func() { r.Snapshot().At(0) }))
	})
}

func TestTheDefaultProbeAsksReadyz(t *testing.T) {
	var gate health.Gate
	mux := http.NewServeMux()
	healthtest.New(t, health.Check{Name: "gate", Checker: &gate}).Mount(mux)
	pod := httptest.NewServer(mux)
	defer pod.Close()
	set, err := backends.New(backends.Config{})
	require.NoError(t, err)
	defer set.Close()
	update := func(addrs ...string) func() { return func() { require.NoError(t, set.Update(nil, addrs)) } }

	update(pod.Listener.Addr().String())()
	require.Eventually(t, func() bool { return strings.Contains(set.Check(t.Context()).Error(), "/readyz: status 503") }, time.Minute, time.Millisecond)
	gate.Open()
	healthtest.Conform(t, healthtest.Subject{Checker: set, Break: update(), Heal: update(pod.Listener.Addr().String())})
}

func TestMistakesChangeNothing(t *testing.T) {
	_, err := backends.New(backends.Config{Mesh: backends.MeshAuto, Timeout: -1})
	assert.ErrorContains(t, err, "needs Config.Service")
	assert.ErrorContains(t, err, "Timeout is negative")
	_, err = backends.New(backends.Config{Mesh: 7})
	assert.ErrorContains(t, err, "Mesh is 7")

	r := newRig(t, backends.Config{})
	r.update(list(a, "[::1]:80"))
	for _, addr := range []string{"", "b", ":80", "b:0", "b:http", "::1:80", "u@b:80", "b/x:80"} {
		assert.ErrorContains(t, r.Update(list(c), list(addr)), "is not host:port", addr)
	}
	assert.Equal(t, list("[::1]:80", a), r.now())
}

// The time for each address should not grow with their number.
func BenchmarkUpdate(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			set, err := backends.New(backends.Config{})
			require.NoError(b, err)
			addrs, i := many(n+1), 0
			for b.Loop() {
				i = 1 - i
				require.NoError(b, set.Update(addrs[i:n+i], nil))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/address")
		})
	}
}
