//go:build unix

package operator_test

// These scenes have faults for which a restart is no cure.

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

// closeEveryConnection makes the proxy a balancer that has no server behind it.
func (s scene) closeEveryConnection(proxy *lab.Proxy) {
	closer, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s, err)
	s.Cleanup(func() { _ = closer.Close() })
	go func() {
		for {
			conn, err := closer.Accept()
			if err != nil {
				return
			}
			_ = conn.Close()
		}
	}()
	proxy.Redirect(closer.Addr().String())
	proxy.Refuse()
	require.NoError(s, proxy.Heal())
}

// hasNeverFailed holds that none of the checks has gone from working to failing.
func (r replica) hasNeverFailed(checks ...string) {
	r.s.Helper()
	for _, check := range checks {
		worked := false
		for _, change := range r.History(check) {
			require.False(r.s, worked && change.To == health.Fail, "%s: %v", check, change.Err)
			worked = worked || change.To == health.Pass
		}
		require.True(r.s, worked, check)
	}
}

// buffering makes cfg lead through a proxy that, once it is switched on, passes
// the headers of a watch, and nothing of its body.
func buffering(cfg *rest.Config) (on *atomic.Bool) {
	on = new(atomic.Bool)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && req.URL.Query().Get("watch") == "true" {
				resp.Body = heldBody{resp.Body, on, req}
			}
			return resp, err
		})
	})
	return on
}

type heldBody struct {
	io.ReadCloser
	held *atomic.Bool
	req  *http.Request
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	for b.held.Load() && b.req.Context().Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	return n, err
}

// noStreamedLists makes an informer begin with a plain list, as client-go did before v0.35.
type noStreamedLists struct{ *cache.ListWatch }

func (noStreamedLists) IsWatchListSemanticsUnSupported() bool { return true }

// ignoringOptions returns an informer whose WatchFunc ignores its options, once
// that stands at the version of the object whose name comes last.
func (s scene) ignoringOptions(maps typedcorev1.ConfigMapInterface, last string) cache.SharedInformer {
	var none metav1.ListOptions
	informer := cache.NewSharedInformer(noStreamedLists{&cache.ListWatch{
		ListFunc:  func(metav1.ListOptions) (runtime.Object, error) { return maps.List(s.Context(), none) },
		WatchFunc: func(metav1.ListOptions) (watch.Interface, error) { return maps.Watch(s.Context(), none) },
	}}, new(corev1.ConfigMap), 0)
	go informer.RunWithContext(s.Context())
	object, err := s.server.Client.CoreV1().ConfigMaps(s.ns).Get(s.Context(), last, metav1.GetOptions{})
	require.NoError(s, err)
	lab.Await(s, "the informer is at the version of "+last, func() bool {
		return informer.HasSynced() && informer.LastSyncResourceVersion() == object.ResourceVersion
	})
	return informer
}

// forgottenVersion needs a server that has been restarted since the ConfigMap "web" was written.
func forgottenVersion(s scene) {
	maps := s.server.Client.CoreV1().ConfigMaps(s.ns)
	informer := s.ignoringOptions(maps, "web")
	since, err := maps.Watch(s.Context(), metav1.ListOptions{ResourceVersion: informer.LastSyncResourceVersion()})
	require.NoError(s, err)
	defer since.Stop()
	require.Equal(s, watch.Error, (<-since.ResultChan()).Type, "the server has forgotten the version")

	ctx, cancel := context.WithTimeout(s.Context(), lab.Patience)
	defer cancel()
	require.NoError(s, kube.NewCache(informer, maps.Watch, kube.CacheConfig{}).Check(ctx))
}

var faultScenes = map[string]func(scene){
	"an informer's WatchFunc ignores its options": func(s scene) {
		cfg, proxy := s.stallable(s.user("cache"))
		maps := kubelab.Client(s, cfg).CoreV1().ConfigMaps(s.ns)
		s.put("z-older", "shop")
		s.put("a-newer", "shop")
		informer := s.ignoringOptions(maps, "z-older")
		r := s.watching(kube.NewCache(informer, maps.Watch, kube.CacheConfig{MaxLag: limit}))
		r.stays(true, true)
		r.stays(true, true)
		r.await("configmaps", health.Pass, "")

		proxy.Sever()
		s.put("a-newer", "changed")
		r.await("configmaps", health.Fail, `the watch has stalled: the informer has missed a change of "`+s.ns+`/a-newer"`)
	},

	"all watches get their headers and no event": func(s scene) {
		cfg := s.user("cache")
		held := buffering(cfg)
		r := s.watching(s.cache(s.Context(), cfg, limit))
		held.Store(true)
		r.await("configmaps", health.Warn, "watches have brought nothing")
		res, _ := r.Result("configmaps")
		require.True(s, health.IsExcused(res.Err), "it counts as a failure")
		require.True(s, r.IsLive())
		held.Store(false)
		r.await("configmaps", health.Pass, "")
	},

	"all of a manager's watches get their headers and no event": func(s scene) {
		cfg := s.user("cache", "election")
		held := buffering(cfg)
		o := s.operator(cfg, s.options(), short)
		o.works()
		held.Store(true)
		o.await("caches", health.Fail, "ConfigMap: watches have brought nothing")
		o.answers(200, 503)
		held.Store(false)
		o.answers(200, 200)
	},

	"a balancer closes a standby manager's connections": func(s scene) {
		s.hold("b", 3600)
		cfg, proxy := s.server.Proxied(s, s.user("cache", "election"))
		o := s.operator(cfg, s.options(), short)
		_, err := o.mgr.GetCache().GetInformer(s.Context(), new(corev1.ConfigMap))
		require.NoError(s, err)
		o.answers(200, 200)
		s.closeEveryConnection(proxy)
		o.await("watches", health.Warn, "")
		o.await("leader", health.Warn, "cannot tell")
		o.stays(true, true)
		o.stays(true, true)
		o.hasNeverFailed("watches", "leader")
	},
}
