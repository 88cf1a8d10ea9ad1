package endpoints_test

import (
	"context"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
	"github.com/health/health/witness"
)

func TestSlices(t *testing.T) {
	server := kubelab.Start(t)
	run := func(name string, cfg backends.Config, test func(*testing.T, *rig)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, server, cfg))
		})
	}
	plain := backends.Config{}

	run("the manual's router follows several slices, by the port's name", plain, func(t *testing.T, r *rig) {
		const b8080 = ipB + ":8080"
		r.backend(a)
		r.backend(b8080)
		r.put("model-1", ports{"grpc": 90, "http": 80}, pod(ipA, conditions{}))
		r.put("model-2", ports{"grpc": 90, "http": 8080}, pod(ipB, ready))
		r.put("model-3", ports{"grpc": 90}, pod(ipC, ready))
		r.put("other-1", httpOnly, pod(ipC, ready))
		reg, client := r.registry(), kubelab.Client(t, r.user)
		r.background(func(ctx context.Context) error { return follow(ctx, reg, client, r.namespace, r.set) })
		lab.Await(t, "the check is registered", func() bool { _, found := reg.Result("model-endpoints"); return found })
		reg.Start()
		lab.Await(t, "the router has started", reg.IsStarted)
		require.Equal(t, map[string]int{a: 15, b8080: 15}, r.requests())
		r.remove("model-1")
		r.await(b8080)
		r.put("model-2", nil)
		r.await()
	})

	run("a dual-stack pod is one backend", plain, func(t *testing.T, r *rig) {
		r.backend(a)
		r.backend(b)
		r.put("model-v4", httpOnly, pod(ipA, ready), pod(ipB, ready))
		r.put("model-v6", httpOnly, pod(ipA6, ready))
		endpoints := r.run(kube.EndpointsConfig{})
		r.await(a, b)
		require.Equal(t, map[string]int{a: 15, b: 15}, r.requests())
		require.Equal(t, []string{url(a), url(b)}, peersOf(t, endpoints))
		r.put("model-v4", nil)
		r.await(a6)
	})

	run("the family can be chosen", plain, func(t *testing.T, r *rig) {
		r.put("model-v4", httpOnly, pod(ipA, ready))
		endpoints := r.run(kube.EndpointsConfig{Family: discoveryv1.AddressTypeIPv6})
		awaitFailure(t, endpoints, "lists no IPv6 address")
		r.put("model-v6", httpOnly, pod(ipA6, ready))
		r.await(a6)
	})

	run("an address in two slices counts once, by the worse news", plain, func(_ *testing.T, r *rig) {
		r.put("model-1", httpOnly, pod(ipA, ready), pod(ipB, ready))
		r.put("model-2", httpOnly, pod(ipA, ready))
		r.run(kube.EndpointsConfig{})
		for _, state := range []conditions{unready, leaving, left} {
			r.await(a, b)
			r.put("model-2", httpOnly, pod(ipA, state))
			r.await(b)
			r.remove("model-2")
		}
		predecessor := pod(ipA, left)
		predecessor.TargetRef.UID = "another pod"
		r.put("model-2", httpOnly, predecessor, pod(ipC, ready))
		r.await(a, b, c)
	})

	run("terminating pods are the last resort", plain, func(t *testing.T, r *rig) {
		r.backend(a)
		broken := r.backend(c)
		broken.Store(true)
		r.put("model-1", httpOnly, pod(ipA, leaving), pod(ipB, ready))
		r.run(kube.EndpointsConfig{})
		r.await(b)
		r.put("model-1", httpOnly, pod(ipA, leaving), pod(ipB, left), pod(ipC, unready))
		r.await(a)
		require.Equal(t, map[string]int{a: 30}, r.requests())
		broken.Store(false) // admitted early
		r.await(c)
		broken.Store(true)
		r.await(a)
		r.put("model-1", httpOnly, pod(ipA, left))
		r.await()
	})

	run("no gap opens when the last ready pod turns unready", plain, func(t *testing.T, r *rig) {
		r.run(kube.EndpointsConfig{})
		for range 20 {
			r.put("model-1", httpOnly, pod(ipA, leaving), pod(ipB, ready))
			r.await(b)
			before, next := r.set.Snapshot(), make(chan *backends.Snapshot, 1)
			go func() {
				for r.set.Snapshot() == before && t.Context().Err() == nil {
					runtime.Gosched() // waking from Changed would be too slow to see a gap
				}
				next <- r.set.Snapshot()
			}()
			r.put("model-1", httpOnly, pod(ipA, leaving), pod(ipB, unready))
			r.await(a)
			require.Equal(t, 1, (<-next).Len())
		}
	})

	run("behind a mesh, terminating pods keep the Service in use", backends.Config{Mesh: backends.MeshOn, Service: serviceAddr}, func(t *testing.T, r *rig) {
		r.backend(serviceAddr)
		r.put("model-1", httpOnly, pod(ipA, leaving), pod(ipB, unready))
		endpoints := r.run(kube.EndpointsConfig{})
		r.await(serviceAddr)
		before := r.set.Snapshot()
		awaitPass(t, endpoints)
		require.Same(t, before, r.set.Snapshot())
	})

	run("publishNotReadyAddresses does not make a pod ready", plain, func(t *testing.T, r *rig) {
		r.put("model-1", httpOnly, pod(ipA, ready),
			pod(ipB, conditions{Ready: new(true), Serving: new(false)}),
			pod(ipC, conditions{Ready: new(true), Serving: new(false), Terminating: new(true)}))
		endpoints := r.run(kube.EndpointsConfig{})
		r.await(a)
		require.Equal(t, []string{url(a), url(b)}, peersOf(t, endpoints))
	})

	run("a Service that gains a port keeps its backends", plain, func(t *testing.T, r *rig) {
		r.put("model-1", ports{"": 80}, pod(ipA, ready))
		endpoints := r.run(kube.EndpointsConfig{})
		r.await(a)
		r.put("model-1", ports{"http": 80, "metrics": 90}, pod(ipA, ready))
		r.put("model-2", ports{"metrics": 90}, pod(ipB, ready))
		r.put("model-3", httpOnly, pod(ipC, ready))
		r.await(a, ipC+":80")
		lab.Await(t, "a warning", func() bool { return warns(check(t, endpoints), `set EndpointsConfig.Port to "http"`) })
		r.remove("model-1")
		r.remove("model-3")
		r.await()
	})

	run("a wrong Service or port is named", plain, func(t *testing.T, r *rig) {
		endpoints := r.run(kube.EndpointsConfig{})
		lab.Await(t, "a warning", func() bool { return warns(check(t, endpoints), "has no EndpointSlice") })
		r.put("model-1", ports{"http": 80, "grpc": 90}, pod(ipA, ready))
		awaitFailure(t, endpoints, `Port is "", but the ports are named ["grpc" "http"]`)
		_, err := endpoints.Peers("http", "/witness").Lookup(t.Context())
		require.ErrorContains(t, err, "the ports are named")
		require.Empty(t, r.inUse())
		r.put("model-1", nil) // scaled to zero
		awaitPass(t, endpoints)
	})

	run("Run ends at a closed set, and may be called again", plain, func(t *testing.T, r *rig) {
		endpoints, err := kube.NewEndpoints(kubelab.Client(t, r.user), kube.EndpointsConfig{Namespace: r.namespace, Service: "model", Backends: r.set})
		require.NoError(t, err)
		require.ErrorContains(t, check(t, endpoints), "Run has not been called")
		r.set.Close()
		require.ErrorIs(t, endpoints.Run(t.Context()), health.ErrClosed)
		require.ErrorContains(t, check(t, endpoints), "stopped")
		require.ErrorIs(t, endpoints.Run(t.Context()), health.ErrClosed)
	})

	run("mistakes are refused", plain, func(t *testing.T, r *rig) {
		client := kubelab.Client(t, r.user)
		_, err := kube.NewEndpoints(client, kube.EndpointsConfig{Service: "model.prod", Port: ":80", Family: "FQDN", MaxLag: -1})
		for _, field := range []string{"Namespace", "Service", "Port", "Family", "MaxLag"} {
			require.ErrorContains(t, err, "EndpointsConfig."+field)
		}
		_, err = kube.NewEndpoints(nil, kube.EndpointsConfig{Namespace: "prod", Service: "model"})
		require.ErrorContains(t, err, "needs a client")
		_, err = witness.NewFleet(r.registry(), witness.Config{Peers: r.run(kube.EndpointsConfig{}).Peers("http", "witness")})
		require.ErrorContains(t, err, "begins with a slash")
	})
}

// warns reports whether err is a warning with that text.
func warns(err error, text string) bool {
	return health.IsDegraded(err) && strings.Contains(err.Error(), text)
}
