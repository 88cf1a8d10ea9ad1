//go:build unix

package operator_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

// cache returns a checker of a synced informer for the ConfigMaps with app=shop.
func (s scene) cache(ctx context.Context, cfg *rest.Config, maxLag time.Duration) *kube.Cache {
	client := kubelab.Client(s, cfg)
	ours := func(o *metav1.ListOptions) { o.LabelSelector = "app=shop" }
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(s.ns), informers.WithTweakListOptions(ours))
	informer := factory.Core().V1().ConfigMaps().Informer()
	factory.Start(ctx.Done())
	lab.Await(s, "the informer has synced", informer.HasSynced)
	return kube.NewCache(informer, client.CoreV1().ConfigMaps(s.ns).Watch, kube.CacheConfig{Tweak: ours, MaxLag: maxLag})
}

func (s scene) watching(checker *kube.Cache) replica {
	r := s.replica()
	require.NoError(s, r.Register(health.Check{Name: "configmaps", Checker: checker, Probes: health.Startup | health.Liveness}))
	r.Start()
	r.await("configmaps", health.Pass, "")
	return r
}

func stalledOver(change func(scene), want string) func(scene) {
	return func(s scene) {
		s.put("web", "shop")
		cfg, proxy := s.stallable(s.user("cache"))
		r := s.watching(s.cache(s.Context(), cfg, limit))
		proxy.Sever()
		change(s)
		r.await("configmaps", health.Fail, "the watch has stalled: the informer has missed "+fmt.Sprintf(want, s.ns))
		require.False(s, r.IsLive())

		proxy.Refuse() // which ends the stalled watch
		require.NoError(s, proxy.Heal())
		r.await("configmaps", health.Pass, "")
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

var cacheScenes = map[string]func(scene){
	"a stalled watch misses a new object": stalledOver(func(s scene) { s.put("new", "shop") }, `the arrival of "%s/new"`),
	"a stalled watch misses a lost label": stalledOver(func(s scene) { s.put("web", "other") }, `the removal of "%s/web"`),
	"a stalled watch misses a delete": stalledOver(func(s scene) {
		require.NoError(s, s.server.Client.CoreV1().ConfigMaps(s.ns).Delete(s.Context(), "web", metav1.DeleteOptions{}))
	}, `the removal of "%s/web"`),

	"an idle cache is current, at one watch for an attempt": func(s scene) {
		var watches, others atomic.Int32
		cfg := s.user("cache")
		cfg.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				if req.URL.Query().Get("timeoutSeconds") == "1" && req.URL.Query().Get("watch") == "true" {
					watches.Add(1)
				} else {
					others.Add(1)
				}
				return next.RoundTrip(req)
			})
		})
		checker := s.cache(s.Context(), cfg, time.Nanosecond)
		ctx, cancel := context.WithTimeout(s.Context(), lab.Patience)
		defer cancel()
		require.NoError(s, checker.Check(ctx))
		others.Store(0) // the informer's own
		for n := range 3 {
			s.put(fmt.Sprint("foreign-", n), "other")
			require.NoError(s, checker.Check(ctx))
		}
		require.EqualValues(s, 4, watches.Load())
		require.Zero(s, others.Load())
	},

	"a busy cache is current": func(s scene) {
		r := s.watching(s.cache(s.Context(), s.user("cache"), limit))
		n := 0
		lab.Hold(s, 3*limit, "live", func() bool {
			n++
			s.put("web", []string{"shop", "other"}[n%2])
			time.Sleep(50 * time.Millisecond)
			return r.IsLive()
		})
		r.await("configmaps", health.Pass, "")
	},

	"a cache that is cut off warns": func(s scene) {
		cfg, proxy := s.server.Proxied(s, s.user("cache"))
		r := s.watching(s.cache(s.Context(), cfg, limit))
		for _, cut := range []func(){proxy.Blackhole, proxy.Refuse} {
			cut()
			r.await("configmaps", health.Warn, "cannot tell whether the cache is current")
			r.stays(true, true)
			require.NoError(s, proxy.Heal())
			r.await("configmaps", health.Pass, "")
		}
	},

	"a stopped informer fails": func(s scene) {
		ctx, stop := context.WithCancel(s.Context())
		defer stop()
		r := s.watching(s.cache(ctx, s.user("cache"), limit))
		stop()
		r.await("configmaps", health.Fail, "the informer has stopped")
	},

	"the manual's cache without its permission": func(s scene) {
		cfg, r := s.user(), s.replica()
		require.NoError(s, watchConfigMaps(s.Context(), r.Registry, kubelab.Client(s, cfg), s.ns))
		r.Start()
		r.awaitLog(`cannot watch resource \"configmaps\"`)
		require.True(s, r.IsLive())
		require.False(s, r.IsReady())

		revoke := s.server.Grant(s, cfg, s.ns, rules(s.T, "cache")...)
		r.await("configmaps", health.Pass, "")
		r = s.watching(s.cache(s.Context(), cfg, limit))
		revoke()
		r.await("configmaps", health.Warn, "the API server refuses the watch")
		r.stays(true, true)
	},

	"a cache conforms": func(s scene) {
		cfg := s.user()
		var revoke func()
		grant := func() { revoke = s.server.Grant(s, cfg, s.ns, rules(s.T, "cache")...) }
		grant()
		healthtest.Conform(s, healthtest.Subject{Checker: s.cache(s.Context(), cfg, limit), Break: func() { revoke() }, Heal: grant})
	},
}
