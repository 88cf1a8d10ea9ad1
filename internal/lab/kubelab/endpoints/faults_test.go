//go:build unix

package endpoints_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

func TestFaults(t *testing.T) {
	server := kubelab.Start(t)

	t.Run("without permission it says so, and recovers", func(t *testing.T) {
		r := newRig(t, server, backends.Config{})
		r.user = server.User(t, r.namespace)
		r.put("model-1", httpOnly, pod(ipA, ready))
		endpoints := r.run(kube.EndpointsConfig{})
		awaitFailure(t, endpoints, `cannot watch resource "endpointslices"`)
		_, err := endpoints.Peers("http", "/witness").Lookup(t.Context())
		require.ErrorContains(t, err, "forbidden")
		server.Grant(t, r.user, r.namespace, documentedRules(t)...)
		r.await(a)
	})

	t.Run("permission to list is not enough", func(t *testing.T) {
		r := newRig(t, server, backends.Config{})
		rule := documentedRules(t)[0]
		rule.Verbs = []string{"list"}
		r.user = server.User(t, r.namespace, rule)
		r.put("model-1", httpOnly, pod(ipA, ready))
		endpoints := r.run(kube.EndpointsConfig{})
		r.await(a)
		awaitFailure(t, endpoints, `cannot watch resource "endpointslices"`)
	})

	t.Run("a stalled watch fails", func(t *testing.T) {
		r := newRig(t, server, backends.Config{})
		var proxy *lab.Proxy
		r.user, proxy = server.Proxied(t, r.user)
		r.user.NextProtos = []string{"http/1.1"} // which has no pings to notice the stall
		r.put("model-1", httpOnly, pod(ipA, ready))
		endpoints := r.run(kube.EndpointsConfig{MaxLag: 100 * time.Millisecond})
		awaitPass(t, endpoints)
		proxy.Sever()
		r.put("model-1", httpOnly, pod(ipB, ready))
		awaitFailure(t, endpoints, "stalled")
		require.Equal(t, []string{a}, r.inUse())
		proxy.Refuse()
		require.NoError(t, proxy.Heal())
		r.await(b)
		awaitPass(t, endpoints)
	})

	t.Run("the last list outlasts the server", func(t *testing.T) {
		r := newRig(t, server, backends.Config{})
		r.backend(a)
		r.put("model-1", httpOnly, pod(ipA, ready), pod(ipB, unready))
		endpoints := r.run(kube.EndpointsConfig{MaxLag: time.Nanosecond})
		awaitPass(t, endpoints)
		carriesOn := func() {
			for range 2 {
				err := check(t, endpoints)
				require.True(t, warns(err, "cannot tell"), "%v", err)
			}
			require.Equal(t, map[string]int{a: 30}, r.requests())
			require.Equal(t, []string{url(a), url(b)}, peersOf(t, endpoints))
		}
		func() {
			server.Freeze(t)
			defer server.Thaw(t)
			carriesOn()
		}()
		awaitPass(t, endpoints)
		server.Kill(t)
		carriesOn()
		server.Restart(t)
		r.put("model-1", httpOnly, pod(ipC, ready))
		r.await(c)
		awaitPass(t, endpoints)
	})

	// This one comes last, as it leaves the server dead.
	t.Run("witnesses ask unready peers while the server is dead", func(t *testing.T) {
		r := newRig(t, server, backends.Config{})
		r.put("router-1", httpOnly, pod(ipA, ready), pod(ipB, unready), pod(ipC, unready))
		var regs [3]*health.Registry
		var cut [3]atomic.Bool
		for i, addr := range []string{a, b, c} {
			replicas, err := kube.NewEndpoints(kubelab.Client(t, r.user), kube.EndpointsConfig{Namespace: r.namespace, Service: "router"})
			require.NoError(t, err)
			r.background(replicas.Run)
			lab.Await(t, "the peers are listed", func() bool {
				urls, _ := replicas.Peers("http", "/witness").Lookup(t.Context())
				return len(urls) == 3
			})
			regs[i] = r.registry()
			fleet, err := newFleet(regs[i], replicas, r.client)
			require.NoError(t, err)
			r.serve(addr, fleet)
			require.NoError(t, regs[i].Register(health.Check{Name: "db", Interval: 100 * time.Millisecond,
				Checker: fleet.Guard("db", health.CheckerFunc(func(context.Context) error {
					if cut[i].Load() {
						return errors.New("no route")
					}
					return nil
				})),
			}))
		}
		server.Kill(t)
		for _, reg := range regs {
			reg.Start()
			lab.Await(t, "the replica is ready", reg.IsReady)
		}
		cut[0].Store(true)
		lab.Await(t, "the replica that is cut off leaves", func() bool { return !regs[0].IsReady() })
		require.ErrorContains(t, regs[0].Err(health.Readiness), "2 of 2 peers pass")
	})
}
