//go:build unix

package operator_test

import (
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab/kubelab"
	"github.com/health/health/kube"
)

func (s scene) lock(cfg *rest.Config, identity string) *resourcelock.LeaseLock {
	return &resourcelock.LeaseLock{
		Client:     kubelab.Client(s, cfg).CoordinationV1(),
		LeaseMeta:  metav1.ObjectMeta{Namespace: s.ns, Name: "operator"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}

// hold writes the lease once, by a clock that is a day behind.
func (s scene) hold(holder string, seconds int) {
	lock := s.lock(s.server.Admin(), holder)
	record := resourcelock.LeaderElectionRecord{HolderIdentity: holder, LeaseDurationSeconds: seconds, RenewTime: metav1.NewTime(time.Now().Add(-24 * time.Hour))}
	if _, _, err := lock.Get(s.Context()); err != nil {
		require.NoError(s, lock.Create(s.Context(), record))
	} else {
		require.NoError(s, lock.Update(s.Context(), record))
	}
}

// steal takes the lease from a leader that is renewing it.
func (s scene) steal() {
	_, err := s.server.Client.CoordinationV1().Leases(s.ns).Patch(s.Context(), "operator", types.MergePatchType,
		[]byte(`{"spec": {"holderIdentity": "thief", "leaseDurationSeconds": 3600}}`), metav1.PatchOptions{})
	require.NoError(s, err)
}

// candidate is the replica "a", with both checks but no election.
func (s scene) candidate(cfg *rest.Config, leading bool) replica {
	r := s.replica()
	lease := kube.NewLease(s.lock(cfg, "a"), kube.LeaseConfig{Leading: func() bool { return leading }, Margin: limit})
	require.NoError(s, r.Register(health.Check{Name: "leader", Checker: lease}, health.Check{Name: "lease", Checker: lease, Probes: health.Liveness}))
	r.Start()
	return r
}

var leaseScenes = map[string]func(scene){
	"a lease is not renewed, released and deleted": func(s scene) {
		s.hold("b", 3600)
		r := s.candidate(s.user("election"), false)
		for _, fault := range []struct {
			stage func()
			want  string
		}{
			{func() { s.hold("b", 1) }, `is held by "b", which has let it run out`},
			{func() { s.hold("", 1) }, "has no holder"},
			{func() {
				require.NoError(s, s.server.Client.CoordinationV1().Leases(s.ns).Delete(s.Context(), "operator", metav1.DeleteOptions{}))
			}, "has no holder"},
		} {
			r.await("leader", health.Pass, "")
			fault.stage()
			r.await("leader", health.Fail, fault.want)
			r.await("lease", health.Warn, fault.want)
			require.True(s, r.IsLive())
			s.hold("b", 3600)
		}
	},

	"a leader runs on without the lease": func(s scene) {
		s.hold("a", 3600)
		cfg, proxy := s.server.Proxied(s, s.user("election"))
		r := s.candidate(cfg, true)
		r.await("leader", health.Pass, "")
		proxy.Blackhole()
		s.hold("b", 3600)
		r.await("lease", health.Warn, "cannot tell whether anybody leads")
		r.stays(true, true)
		require.NoError(s, proxy.Heal())
		r.await("lease", health.Fail, `this replica still leads, but the lease `+s.ns+`/operator is held by "b"`)
		proxy.Refuse()
		r.stays(false, false)
	},

	"a refusal for a moment takes nobody out": func(s scene) {
		s.hold("b", 3600)
		cfg, r := s.user(), s.replica()
		revoke := s.server.Grant(s, cfg, s.ns, rules(s.T, "election")...)
		require.NoError(s, r.Register(health.Check{Name: "leader", Checker: kube.NewLease(s.lock(cfg, "a"), kube.LeaseConfig{})}))
		r.Start()
		r.await("leader", health.Pass, "")
		revoke()
		r.await("leader", health.Warn, "forbidden")
		r.stays(true, true)
	},

	"a leader runs on without renewing": func(s scene) {
		s.hold("a", 1)
		s.candidate(s.user("election"), true).await("lease", health.Fail, "this replica still leads, but has let the lease")
	},

	"a lease conforms": func(s scene) {
		s.hold("b", 3600)
		cfg := s.user()
		var revoke func()
		grant := func() { revoke = s.server.Grant(s, cfg, s.ns, rules(s.T, "election")...) }
		grant()
		healthtest.Conform(s, healthtest.Subject{Checker: kube.NewLease(s.lock(cfg, "a"), kube.LeaseConfig{Margin: limit}), Break: func() { revoke() }, Heal: grant})
	},
}
