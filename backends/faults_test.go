package backends_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/healthtest"
)

func TestWhatIsUnconfirmedIsProbedWhileInUse(t *testing.T) {
	for name, tc := range map[string]struct {
		mesh    backends.Mesh
		blocked error // what a probe of the pod gets
		used    string
	}{
		"a pod":                   {backends.MeshOff, nil, a},
		"a pod, with MeshAuto":    {backends.MeshAuto, nil, a},
		"the Service":             {backends.MeshOn, errRefused, service},
		"the Service, once found": {backends.MeshAuto, errRefused, service},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, backends.Config{Mesh: tc.mesh})
			r.pod(a).Script(tc.blocked)
			r.pod(service).Fail(errRefused)
			r.pod(tc.used).Pass()
			r.update(nil, a)
			for _, die := range []func(){func() { r.pod(tc.used).Fail(errRefused) }, r.pod(tc.used).Hang} {
				require.Equal(t, list(tc.used), r.after(time.Second), name)
				before := r.Snapshot()
				r.after(time.Minute)
				assert.Same(t, before, r.Snapshot(), "%s: a pass is no change", name)
				die()
				assert.Empty(t, r.after(500*time.Millisecond), name)
				r.pod(tc.used).Pass()
			}
		})
	}
}

func TestARealPodThatDiesUnconfirmedGoesOut(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	pod := httptest.NewServer(mux)
	defer pod.Close()
	set, err := backends.New(backends.Config{})
	require.NoError(t, err)
	defer set.Close()
	require.NoError(t, set.Update(nil, list(pod.Listener.Addr().String())))
	require.Eventually(t, func() bool { return set.Snapshot().Len() == 1 }, time.Minute, time.Millisecond)
	pod.Close()
	require.Eventually(t, func() bool { return set.Snapshot().Len() == 0 }, time.Minute, time.Millisecond)
}

func TestALatePassIsNotBelieved(t *testing.T) {
	for _, mesh := range []backends.Mesh{backends.MeshOff, backends.MeshOn, backends.MeshAuto} {
		for _, pass := range []error{nil, health.Degraded(errRefused)} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, backends.Config{Mesh: mesh, Probe: func(context.Context, string) error {
					time.Sleep(10 * time.Second)
					return pass
				}})
				never := r.Snapshot()
				r.update(nil, a)
				r.after(time.Second)
				assert.ErrorIs(t, r.Check(t.Context()), health.ErrTimeout, "it has failed before it returns")
				r.after(time.Minute)
				assert.Same(t, never, r.Snapshot())
				r.Close()
				r.after(time.Minute)
			})
		}
	}
}

func TestAStuckProbeKeepsNothingInUse(t *testing.T) {
	for _, stuckOn := range []string{a, b} { // its own, or another's that takes the only place
		synctest.Test(t, func(t *testing.T) {
			var stuck atomic.Bool
			release := make(chan struct{})
			r := newRig(t, backends.Config{Concurrency: 1, Probe: func(_ context.Context, addr string) error {
				if addr == stuckOn && stuck.Load() {
					<-release
				}
				return nil
			}})
			r.update(nil, a, b)
			require.Equal(t, list(a, b), r.after(time.Second))
			stuck.Store(true)
			assert.Empty(t, r.after(2*time.Second))
			assert.ErrorContains(t, r.Check(t.Context()), "Config.Concurrency")
			close(release)
			assert.Equal(t, list(a, b), r.after(time.Second))
		})
	}
}

func TestHangingAddressesDoNotDelayThoseInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, backends.Config{Concurrency: 10})
		r.pod(a).Pass()
		for _, addr := range many(500) {
			r.pod(addr).Hang()
		}
		r.update(nil, append(list(a), many(500)...)...)
		require.Equal(t, list(a), r.after(0))
		before := r.Snapshot()
		r.after(5 * time.Second)
		assert.Same(t, before, r.Snapshot())
		r.pod(a).Fail(errRefused)
		assert.Empty(t, r.after(500*time.Millisecond))
	})
}

func TestTheServiceIsFoundWhilePodsComeAndGo(t *testing.T) {
	pods := many(5000)
	for name, at := range map[string]func(step int) []string{
		"each is added":               func(i int) []string { return pods[:i+1] },
		"each replaces the last":      func(i int) []string { return pods[i : i+1] },
		"more than can ever be tried": func(i int) []string { return pods[:400*(i+1)] },
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, backends.Config{Mesh: backends.MeshAuto, Probe: func(ctx context.Context, addr string) error {
				if addr != service {
					<-ctx.Done()
				}
				return ctx.Err()
			}})
			for i := range 12 {
				r.update(at(i))
				if got := r.after(250 * time.Millisecond); i >= 7 {
					assert.Equal(t, list(service), got, name)
				}
			}
		})
	}
}

func TestPodsAreTriedAgainOnceTheServiceLeadsNowhere(t *testing.T) {
	for _, left := range [][]string{nil, list(a)} {
		for _, after := range []time.Duration{0, time.Second} { // while the Service is on trial, or in use
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, backends.Config{Mesh: backends.MeshAuto})
				r.pod(a).Fail(errRefused)
				r.pod(service).Pass()
				r.update(list(a))
				require.Equal(t, after > 0, slices.Contains(r.after(after), service))
				r.pod(service).Fail(errRefused)
				r.update(nil, left...)
				assert.Empty(t, r.after(time.Hour))
				r.pod(b).Pass()
				r.update(list(b))
				assert.Equal(t, list(b), r.after(0))
			})
		}
	}
}

func TestAddressesThatHangNeverCrowdOutThoseThatAnswer(t *testing.T) {
	for _, hanging := range []int{70, 6000} {
		synctest.Test(t, func(t *testing.T) {
			addrs := many(400 + hanging)
			hangs := map[string]bool{}
			for _, addr := range addrs[400:] {
				hangs[addr] = true
			}
			r := newRig(t, backends.Config{Probe: func(ctx context.Context, addr string) error {
				if time.Sleep(5 * time.Millisecond); hangs[addr] {
					<-ctx.Done()
				}
				return ctx.Err()
			}})
			r.update(nil, addrs...)
			require.Len(t, r.after(time.Second), 400)
			before := r.Snapshot()
			r.after(10 * time.Second)
			assert.Same(t, before, r.Snapshot(), hanging)
			r.Close()
			r.after(time.Second)
		})
	}
}

// BenchmarkAllFail is the time from a common fault until no address is in use.
func BenchmarkAllFail(b *testing.B) {
	for _, n := range []int{600, 6000, 60_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				var down atomic.Bool
				set, err := backends.New(backends.Config{Interval: time.Millisecond, Timeout: time.Minute, Probe: func(context.Context, string) error {
					if down.Load() {
						return errRefused
					}
					return nil
				}})
				require.NoError(b, errors.Join(err, set.Update(nil, many(n))))
				for _, want := range []int{n, 0} {
					for now := set.Snapshot(); now.Len() != want; now = set.Snapshot() {
						<-now.Changed()
					}
					down.Store(true)
				}
				set.Close()
			}
		})
	}
}

func TestAPageThatAnswers200ToEverythingAdmitsNobody(t *testing.T) {
	everything := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, "hello "+req.URL.Path) })
	withProbes := http.NewServeMux()
	withProbes.Handle("/", everything)
	healthtest.New(t).Mount(withProbes)
	blind, real := httptest.NewServer(everything), httptest.NewServer(withProbes)
	defer blind.Close()
	defer real.Close()
	set, err := backends.New(backends.Config{Timeout: time.Minute})
	require.NoError(t, err)
	defer set.Close()

	require.NoError(t, set.Update(nil, list(blind.Listener.Addr().String())))
	require.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(set.Check(t.Context())), "answers 200 on any path") }, time.Minute, time.Millisecond)
	require.NoError(t, set.Update(nil, list(blind.Listener.Addr().String(), real.Listener.Addr().String())))
	require.Eventually(t, func() bool { return set.Snapshot().Len() > 0 }, time.Minute, time.Millisecond)
	assert.Equal(t, list(real.Listener.Addr().String()), slices.Collect(set.Snapshot().All()))
}
