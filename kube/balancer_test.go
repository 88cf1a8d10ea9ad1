package kube_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/kube"
)

// client-go pauses before it repeats a request, and its oldest supported release does so without
// a look at the context. This test is not in the lab, since that has only the newest.
func TestABalancerThatClosesItsConnectionsRestartsNobody(t *testing.T) {
	balancer := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer balancer.Close()
	client, err := kubernetes.NewForConfig(&rest.Config{Host: balancer.URL})
	require.NoError(t, err)
	lock := &resourcelock.LeaseLock{
		Client:    client.CoordinationV1(),
		LeaseMeta: metav1.ObjectMeta{Namespace: "shop", Name: "operator"},
	}
	pods := kube.NewCache(&informerAt{}, client.CoreV1().Pods("shop").Watch, kube.CacheConfig{})

	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler)})
	defer reg.Close()
	require.NoError(t, reg.Register(
		health.Check{Name: "lease", Checker: kube.NewLease(lock, kube.LeaseConfig{}), Probes: health.Liveness},
		health.Check{Name: "pods", Checker: pods, Probes: health.Liveness},
	))
	reg.Start()
	require.NoError(t, reg.Refresh(t.Context()))
	for _, res := range reg.Report(health.Liveness).Checks {
		assert.Equal(t, health.Warn, res.Status, "%s: %v", res.Name, res.Err)
		assert.Equal(t, "cannot tell", res.Reason, res.Name)
	}
}
