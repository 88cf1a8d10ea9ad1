//go:build unix

package operator_test

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

// An elector is a replica that takes part in an election. Like some real operators, it
// cancels the election's context when it stops leading, and stays.
type elector struct {
	replica
	leads atomic.Bool
	stop  func()
	wait  func() error
}

// election has a lease that outlasts any test, so a standby takes over only after a release.
func (s scene) election(cfg *rest.Config, identity string, work func(context.Context)) leaderelection.LeaderElectionConfig {
	return leaderelection.LeaderElectionConfig{
		Lock:            s.lock(cfg, identity),
		LeaseDuration:   time.Hour,
		RenewDeadline:   10 * time.Second,
		RetryPeriod:     500 * time.Millisecond,
		ReleaseOnCancel: true,
		Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: work, OnStoppedLeading: func() {}},
	}
}

func (r replica) elect(cfg *rest.Config, identity string, work ...func(context.Context)) *elector {
	e := &elector{replica: r}
	election := r.s.election(cfg, identity, func(ctx context.Context) {
		e.leads.Store(true)
		for _, do := range work {
			do(ctx)
		}
	})
	e.stop, e.wait = r.s.background(func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		election.Callbacks.OnStoppedLeading = cancel
		return kube.RunElection(ctx, r.Registry, election)
	})
	return e
}

func (e *elector) awaitLead() {
	e.s.Helper()
	lab.Await(e.s, "it leads, and is ready", func() bool { return e.leads.Load() && e.IsReady() })
}

var electionScenes = map[string]func(scene){
	"the manual's plain operator loses its lease": func(s scene) {
		cfg := s.user("cache", "election")
		probes, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(s, err)
		defer probes.Close()
		url := "http://" + probes.Addr().String()
		client, election := kubelab.Client(s, cfg), s.election(cfg, "a", func(context.Context) {})
		_, wait := s.background(func(ctx context.Context) error { return runPlainOperator(ctx, client, s.ns, election, probes) })
		for _, path := range []string{"/startupz", "/readyz", "/livez", "/livez/configmaps"} {
			lab.Await(s, path, lab.Answers(url+path, 200))
		}

		s.steal()
		err = wait()
		require.ErrorIs(s, err, kube.ErrLeaseLost)
		require.ErrorContains(s, err, `it is held by "thief"`)
		require.True(s, lab.Answers(url+"/livez", 503)())
		lease, err := s.server.Client.CoordinationV1().Leases(s.ns).Get(s.Context(), "operator", metav1.GetOptions{})
		require.NoError(s, err)
		require.Equal(s, "thief", *lease.Spec.HolderIdentity, "it releases only what is its own")
	},

	"a leader hands over to a standby, and stays live": func(s scene) {
		leader := s.replica().elect(s.user("election"), "a")
		leader.awaitLead()
		standby := s.replica().elect(s.user("election"), "b")
		standby.await("leader", health.Pass, "")
		standby.stays(true, true)
		require.False(s, standby.leads.Load())

		leader.stop()
		require.NoError(s, leader.wait())
		standby.awaitLead()
		leader.stays(true, false)
	},

	"a balancer closes all connections: the leader is restarted, and the standby is not": func(s scene) {
		cfg, proxy := s.server.Proxied(s, s.user("cache", "election"))
		leader := s.replica().elect(cfg, "a")
		leader.awaitLead()
		standby := s.watching(s.cache(s.Context(), cfg, limit)).elect(cfg, "b")
		standby.await("leader", health.Pass, "")

		s.closeEveryConnection(proxy)
		standby.await("configmaps", health.Warn, "cannot tell")
		standby.await("leader", health.Warn, "cannot tell")
		leader.await("lease", health.Fail, "could not be renewed within 10s")
		require.ErrorIs(s, leader.wait(), kube.ErrLeaseLost)
		require.False(s, leader.IsLive())
		standby.stays(true, true)
		standby.hasNeverFailed("configmaps", "leader", "lease")
	},

	"an election may only read the lease": func(s scene) {
		onlyGet := rules(s.T, "election")[0]
		onlyGet.Verbs = []string{"get"}
		r := s.replica().elect(s.server.User(s, s.ns, onlyGet), "a")
		r.await("leader", health.Fail, "nobody leads")
		r.stays(true, false)
	},

	"only the leader starts the informer": func(s scene) {
		deploy := func(identity string) *elector {
			cfg, r := s.user("cache", "election"), s.replica()
			client := kubelab.Client(s, cfg)
			factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(s.ns))
			informer := factory.Core().V1().ConfigMaps().Informer()
			current := kube.NewCache(informer, client.CoreV1().ConfigMaps(s.ns).Watch, kube.CacheConfig{})
			require.NoError(s, r.Register(health.Check{Name: "configmaps", Checker: current, Probes: health.Startup | health.Liveness}))
			return r.elect(cfg, identity, func(ctx context.Context) { factory.Start(ctx.Done()) })
		}
		leader := deploy("a")
		leader.awaitLead()
		standby := deploy("b")
		lab.Await(s, "the standby has started, and is ready", standby.IsReady)
		standby.await("configmaps", health.Pass, "")
		require.False(s, standby.leads.Load())

		leader.stop()
		standby.awaitLead()
		standby.stays(true, true)
	},
}
