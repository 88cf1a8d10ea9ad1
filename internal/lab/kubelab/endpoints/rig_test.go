package endpoints_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/health/health"
	"github.com/health/health/backends"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

// The API server refuses loopback addresses in a slice, so these are from the
// ranges for documentation. They are never dialled: see rig.dial.
const (
	ipA, ipB, ipC, ipA6 = "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1"
	a, b, c, a6         = ipA + ":80", ipB + ":80", ipC + ":80", "[" + ipA6 + "]:80"
	serviceAddr         = "192.0.2.100:80"
)

type (
	conditions = discoveryv1.EndpointConditions
	ports      = map[string]int32
)

var (
	ready    = conditions{Ready: new(true), Serving: new(true), Terminating: new(false)}
	unready  = conditions{Ready: new(false), Serving: new(false), Terminating: new(false)}
	leaving  = conditions{Ready: new(false), Serving: new(true), Terminating: new(true)}
	left     = conditions{Ready: new(false), Serving: new(false), Terminating: new(true)}
	httpOnly = ports{"http": 80}
)

func pod(ip string, state conditions) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{ip}, Conditions: state, TargetRef: &corev1.ObjectReference{Kind: "Pod", UID: types.UID(ip)}}
}

// A rig is a namespace with a Service named model, and a router's set for it.
type rig struct {
	t         *testing.T
	server    *kubelab.Server
	namespace string
	user      *rest.Config // has the manual's rules
	set       *backends.Set
	client    *http.Client
	routes    sync.Map // from an address in a slice to one on loopback
}

func newRig(t *testing.T, server *kubelab.Server, cfg backends.Config) *rig {
	r := &rig{t: t, server: server, namespace: server.Namespace(t)}
	r.user = server.User(t, r.namespace, documentedRules(t)...)
	r.client = &http.Client{Transport: &http.Transport{DialContext: r.dial, DisableKeepAlives: true}}
	cfg.Interval, cfg.Timeout = 20*time.Millisecond, lab.Patience
	cfg.Probe = func(ctx context.Context, addr string) error {
		return httpprobe.New("http://"+addr+"/readyz", httpprobe.Config{Client: r.client}).Check(ctx)
	}
	var err error
	r.set, err = backends.New(cfg)
	require.NoError(t, err)
	t.Cleanup(r.set.Close)
	return r
}

func (r *rig) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	local, found := r.routes.Load(addr)
	if !found {
		return nil, fmt.Errorf("no pod is at %s", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, local.(string))
}

func (r *rig) serve(addr string, handler http.Handler) {
	server := httptest.NewServer(handler)
	r.t.Cleanup(server.Close)
	r.routes.Store(addr, server.Listener.Addr().String())
}

// backend starts a pod that answers with its address, and returns its switch.
func (r *rig) backend(addr string) (broken *atomic.Bool) {
	broken = new(atomic.Bool)
	r.serve(addr, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if broken.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, addr)
	}))
	return broken
}

// put creates or replaces a slice of the Service that its name begins with.
func (r *rig) put(name string, numbers ports, pods ...discoveryv1.Endpoint) {
	r.t.Helper()
	service, _, _ := strings.Cut(name, "-")
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: pods,
	}
	if strings.HasSuffix(name, "v6") {
		slice.AddressType = discoveryv1.AddressTypeIPv6
	}
	for name, number := range numbers {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &name, Port: &number})
	}
	api := r.server.Client.DiscoveryV1().EndpointSlices(r.namespace)
	_, err := api.Create(r.t.Context(), slice, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = api.Update(r.t.Context(), slice, metav1.UpdateOptions{})
	}
	require.NoError(r.t, err)
}

func (r *rig) remove(name string) {
	require.NoError(r.t, r.server.Client.DiscoveryV1().EndpointSlices(r.namespace).Delete(r.t.Context(), name, metav1.DeleteOptions{}))
}

func (r *rig) background(run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { assert.ErrorIs(r.t, run(r.t.Context()), context.Canceled) })
	r.t.Cleanup(running.Wait)
}

func (r *rig) run(cfg kube.EndpointsConfig) *kube.Endpoints {
	cfg.Namespace, cfg.Service, cfg.Backends = r.namespace+"\n", "model", r.set
	endpoints, err := kube.NewEndpoints(kubelab.Client(r.t, r.user), cfg)
	require.NoError(r.t, err)
	r.background(endpoints.Run)
	return endpoints
}

func (r *rig) registry() *health.Registry {
	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler)})
	r.t.Cleanup(reg.Close)
	return reg
}

func (r *rig) inUse() []string { return slices.Sorted(r.set.Snapshot().All()) }

func (r *rig) await(want ...string) {
	r.t.Helper()
	lab.Await(r.t, fmt.Sprint("the backends are ", want), func() bool { return slices.Equal(r.inUse(), want) })
}

// requests sends 30 requests in turn, and counts who answered.
func (r *rig) requests() map[string]int {
	answered := map[string]int{}
	for i := range 30 {
		pods := r.set.Snapshot()
		require.NotZero(r.t, pods.Len())
		resp, err := r.client.Get("http://" + pods.At(i%pods.Len()))
		require.NoError(r.t, err)
		body, err := io.ReadAll(resp.Body)
		require.NoError(r.t, err)
		require.NoError(r.t, resp.Body.Close())
		answered[string(body)]++
	}
	return answered
}

func check(t *testing.T, checker health.Checker) error {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	return checker.Check(ctx)
}

func awaitPass(t *testing.T, checker health.Checker) {
	t.Helper()
	lab.Await(t, "the check passes", func() bool { return check(t, checker) == nil })
}

func awaitFailure(t *testing.T, checker health.Checker, text string) {
	t.Helper()
	lab.Await(t, "the check fails with "+text, func() bool {
		err := check(t, checker)
		return err != nil && !health.IsDegraded(err) && strings.Contains(err.Error(), text)
	})
}

func peersOf(t *testing.T, endpoints *kube.Endpoints) []string {
	t.Helper()
	urls, err := endpoints.Peers("http", "/witness").Lookup(t.Context())
	require.NoError(t, err)
	return urls
}

func url(addr string) string { return "http://" + addr + "/witness" }
