//go:build unix

package operator_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
)

// limit stands in for MaxLag, Margin and MaxReconcile.
const limit = 2 * time.Second

func TestAgainstARealServer(t *testing.T) {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	ctrl.SetLogger(klog.Background())
	server := kubelab.Start(t)

	var wg sync.WaitGroup // not t.Parallel: the scenes mostly wait, so all can run at once
	for _, scenes := range []map[string]func(scene){cacheScenes, leaseScenes, electionScenes, faultScenes, managerScenes} {
		for name, play := range scenes {
			wg.Go(func() { t.Run(name, func(t *testing.T) { play(scene{t, server, server.Namespace(t)}) }) })
		}
	}
	wg.Wait()
	for name, fault := range shopFaults {
		for manager, ours := range map[string]bool{"plain": false, "ours": true} {
			wg.Go(func() {
				t.Run(name+", "+manager, func(t *testing.T) { fault(scene{t, server, server.Namespace(t)}.deploy(ours)) })
			})
		}
	}
	wg.Wait()
	t.Run("the server is frozen, killed and restarted", func(t *testing.T) { outages(scene{t, server, server.Namespace(t)}) })
	t.Run("etcd is restored", func(t *testing.T) { restore(scene{t, server, server.Namespace(t)}) })
}

// A scene is a test with a namespace of its own.
type scene struct {
	*testing.T
	server *kubelab.Server
	ns     string
}

// user has the rules of these roles of the manual, and no others.
func (s scene) user(roles ...string) *rest.Config {
	return s.server.User(s, s.ns, rules(s.T, roles...)...)
}

// stallable gives each watch a connection of its own, so that Sever stalls it
// for good while later requests work.
func (s scene) stallable(cfg *rest.Config) (*rest.Config, *lab.Proxy) {
	cfg, proxy := s.server.Proxied(s, cfg)
	cfg.NextProtos = []string{"http/1.1"}
	return cfg, proxy
}

// put creates or replaces a ConfigMap with a label "app".
func (s scene) put(name, app string) {
	maps := s.server.Client.CoreV1().ConfigMaps(s.ns)
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": app}}}
	if _, err := maps.Update(s.Context(), object, metav1.UpdateOptions{}); err != nil {
		_, err = maps.Create(s.Context(), object, metav1.CreateOptions{})
		require.NoError(s, err)
	}
}

// background runs do until stop is called, or the test ends.
func (s scene) background(do func(context.Context) error) (stop func(), wait func() error) {
	ctx, stop := context.WithCancel(s.Context())
	var err error
	var wg sync.WaitGroup
	wg.Go(func() { err = do(ctx) })
	s.Cleanup(func() { stop(); wg.Wait() })
	return stop, func() error { wg.Wait(); return err }
}

// A replica is a registry, and its log.
type replica struct {
	*health.Registry
	s   scene
	log *lab.Output
}

func (s scene) replica() replica {
	env := map[string]string{}
	for _, name := range []string{"CONFIGMAPS", "LEADER", "LEASE", "WATCHES", "RECONCILE", "MANAGER"} {
		env["HEALTH_"+name+"_INTERVAL"] = "500ms"
	}
	log := new(lab.Output)
	reg := health.New(health.Config{Env: env, Logger: slog.New(slog.NewTextHandler(log, nil))})
	s.Cleanup(func() {
		if reg.Close(); s.Failed() {
			s.Log(log)
		}
	})
	return replica{reg, s, log}
}

// await waits until a check has a status, and an error that holds text.
func (r replica) await(check string, status health.Status, text string) {
	r.s.Helper()
	lab.Await(r.s, fmt.Sprintf("%s is %v with %q", check, status, text), func() bool {
		res, _ := r.Result(check)
		return res.Status == status && strings.Contains(fmt.Sprint(res.Err), text)
	})
}

func (r replica) awaitLog(text string) {
	r.s.Helper()
	lab.Await(r.s, "the log has "+text, func() bool { return strings.Contains(r.log.String(), text) })
}

// stays holds the verdicts for longer than any limit.
func (r replica) stays(live, ready bool) {
	r.s.Helper()
	lab.Hold(r.s, 2*limit, fmt.Sprintf("live is %v and ready is %v", live, ready), func() bool { return r.IsLive() == live && r.IsReady() == ready })
}
