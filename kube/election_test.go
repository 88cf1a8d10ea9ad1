package kube_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/kube"
)

// These tests run client-go's own elector on fake time. Those against a real
// server are in internal/lab/kubelab/operator.

// A faultyLock is a lock whose server can be made to misbehave.
type faultyLock struct {
	resourcelock.Interface
	fault atomic.Pointer[func(context.Context) error]
}

func (l *faultyLock) suffer(fault func(context.Context) error) { l.fault.Store(&fault) }

func (l *faultyLock) reach(ctx context.Context) error {
	if fault := l.fault.Load(); fault != nil {
		return (*fault)(ctx)
	}
	return nil
}

func (l *faultyLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	if err := l.reach(ctx); err != nil {
		return nil, nil, err
	}
	return l.Interface.Get(ctx)
}

func (l *faultyLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if err := l.reach(ctx); err != nil {
		return err
	}
	return l.Interface.Update(ctx, record)
}

func working(context.Context) error { return nil }
func reset(context.Context) error   { return errors.New("connection reset") }

func silent(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// A candidate is one replica. Its election may be changed until run is called.
type candidate struct {
	*health.Registry
	lock     *faultyLock
	election leaderelection.LeaderElectionConfig
	ctx      context.Context
	cancel   context.CancelFunc
	ended    chan error
}

func leaseLock(client *fake.Clientset, identity string) *resourcelock.LeaseLock {
	return &resourcelock.LeaseLock{
		Client:     client.CoordinationV1(),
		LeaseMeta:  metav1.ObjectMeta{Namespace: "shop", Name: "operator"},
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}

func newRegistry(t *testing.T) *health.Registry {
	reg := health.New(health.Config{Logger: slog.New(slog.DiscardHandler), Env: map[string]string{}})
	t.Cleanup(reg.Close)
	return reg
}

func newCandidate(t *testing.T, client *fake.Clientset, identity string) *candidate {
	c := &candidate{Registry: newRegistry(t), ended: make(chan error, 1)}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	c.lock = &faultyLock{Interface: leaseLock(client, identity)}
	c.election = leaderelection.LeaderElectionConfig{
		Lock:            c.lock,
		LeaseDuration:   60 * time.Second,
		RenewDeadline:   15 * time.Second,
		RetryPeriod:     5 * time.Second,
		ReleaseOnCancel: true,
		Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: func(context.Context) {}, OnStoppedLeading: func() {}},
	}
	return c
}

// run returns once the election has been under way for a minute.
func (c *candidate) run() *candidate {
	go func() { c.ended <- kube.RunElection(c.ctx, c.Registry, c.election) }()
	elapse(time.Minute)
	return c
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestALostLeaseFailsLivenessWhateverTheOperatorThenDoes(t *testing.T) {
	for habit, adopt := range map[string]func(*testing.T, *candidate){
		"it does nothing": func(*testing.T, *candidate) {},
		"it cancels the election": func(_ *testing.T, c *candidate) {
			c.election.Callbacks.OnStoppedLeading = c.cancel
		},
		"it drains": func(_ *testing.T, c *candidate) {
			c.election.Callbacks.OnStoppedLeading = c.Drain
		},
		"its callback hangs": func(t *testing.T, c *candidate) {
			c.election.Callbacks.OnStoppedLeading = func() { <-t.Context().Done() }
		},
		"its work drains and cancels as it ends": func(_ *testing.T, c *candidate) {
			c.election.Callbacks.OnStartedLeading = func(ctx context.Context) {
				<-ctx.Done()
				c.Drain()
				c.cancel()
			}
		},
	} {
		for outage, fault := range map[string]func(context.Context) error{"reset": reset, "silent": silent} {
			t.Run(habit+", "+outage, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := newCandidate(t, fake.NewSimpleClientset(), "a")
					adopt(t, c)
					require.True(t, c.run().IsReady())

					c.lock.suffer(fault)
					elapse(c.election.RetryPeriod + c.election.RenewDeadline)
					assert.ErrorIs(t, c.Err(health.Liveness), kube.ErrLeaseLost, "the release must not delay it")
					c.lock.suffer(working)
					elapse(time.Hour)
					assert.ErrorContains(t, c.Err(health.Liveness), "shop/operator: it could not be renewed within 15s")
				})
			})
		}
	}
}

func TestAnOperatorMayStopBecauseItSeesAnotherLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		c := newCandidate(t, client, "a")
		var liveWhenTold atomic.Bool
		c.election.Callbacks.OnNewLeader = func(identity string) {
			if identity == "b" {
				liveWhenTold.Store(c.IsLive())
				c.Drain()
				c.cancel()
			}
		}
		c.run()
		thief := leaseLock(client, "b")
		_, _, err := thief.Get(t.Context())
		require.NoError(t, err)
		require.NoError(t, thief.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: "b", LeaseDurationSeconds: 60}))
		var conflicted atomic.Bool
		c.lock.suffer(func(context.Context) error {
			if !conflicted.Swap(true) {
				return errors.New("conflict") // A real server would say so, and the fake one does not.
			}
			return nil
		})

		assert.ErrorContains(t, <-c.ended, `it is held by "b"`)
		synctest.Wait()
		assert.True(t, c.IsDraining())
		assert.False(t, liveWhenTold.Load())
		assert.False(t, c.IsLive())
	})
}

func TestAShortOutageCostsTheLeaderNothingAndALongOneNoStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		leader := newCandidate(t, client, "a").run()
		standby := newCandidate(t, client, "b").run()
		leader.lock.suffer(reset)
		standby.lock.suffer(reset)
		elapse(9 * time.Second)
		leader.lock.suffer(working)
		elapse(time.Hour)
		assert.True(t, leader.IsReady())
		assert.True(t, standby.IsReady())
	})
}

func TestAPlannedStopIsExcusedForFiveMinutes(t *testing.T) {
	for name, release := range map[string]bool{"with a release": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCandidate(t, fake.NewSimpleClientset(), "a")
				c.election.ReleaseOnCancel = release
				var stops atomic.Int32
				c.election.Callbacks.OnStoppedLeading = func() { stops.Add(1) }
				c.run().cancel()
				require.NoError(t, <-c.ended)
				assert.EqualValues(t, 1, stops.Load())
				record, _, err := c.lock.Get(t.Context())
				require.NoError(t, err)
				assert.Equal(t, release, record.HolderIdentity == "")
				assert.False(t, c.IsReady())

				elapse(4 * time.Minute)
				assert.Equal(t, health.Pass, c.Report(health.Liveness).Status)
				elapse(2 * time.Minute)
				assert.False(t, c.IsLive())
			})
		})
	}
}

func TestALeaderWhoseElectorIsStuckIsNotLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCandidate(t, fake.NewSimpleClientset(), "a")
		c.election.WatchDog = leaderelection.NewLeaderHealthzAdaptor(time.Second)
		c.run().lock.suffer(func(context.Context) error {
			<-t.Context().Done() // It ignores the elector's context.
			return errors.New("too late")
		})
		elapse(2 * time.Minute)
		assert.ErrorContains(t, c.Err(health.Liveness), "lease: no beat")
		assert.Error(t, c.election.WatchDog.Check(nil), "client-go's own check still works")
	})
}

func TestAMistakeInAnElectionIsLoggedAndChangesNothing(t *testing.T) {
	type config = leaderelection.LeaderElectionConfig
	for want, spoil := range map[string]func(*config){
		"Lock must not be nil":          func(cfg *config) { cfg.Lock = nil },
		"a lock with a Client":          func(cfg *config) { cfg.Lock = (*resourcelock.LeaseLock)(nil) },
		"leaseDuration must be greater": func(cfg *config) { cfg.LeaseDuration = time.Second },
		"OnStartedLeading":              func(cfg *config) { cfg.Callbacks.OnStartedLeading = nil },
		"OnStoppedLeading":              func(cfg *config) { cfg.Callbacks.OnStoppedLeading = nil },
	} {
		var log bytes.Buffer
		reg := health.New(health.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		election := newCandidate(t, fake.NewSimpleClientset(), "a").election
		spoil(&election)
		assert.ErrorContains(t, kube.RunElection(t.Context(), reg, election), want)
		assert.Contains(t, log.String(), want)
		assert.Empty(t, reg.Checks())
		assert.False(t, reg.IsStarted())
	}
	assert.ErrorContains(t, kube.RunElection(t.Context(), nil, config{}), "needs a registry")
}

func TestAnInformerThatIsNotStartedPassesOnlyOnAStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewSimpleClientset()
		leader, standby, alone := newCandidate(t, client, "a"), newCandidate(t, client, "b"), newRegistry(t)
		for _, reg := range []*health.Registry{leader.Registry, standby.Registry, alone} {
			// The wrapper hides HasStarted, as those of newer factories do.
			informer := struct{ cache.SharedInformer }{cache.NewSharedInformer(&cache.ListWatch{}, &corev1.Pod{}, 0)}
			current := kube.NewCache(informer, client.CoreV1().Pods("shop").Watch, kube.CacheConfig{})
			require.NoError(t, reg.Register(health.Check{Name: "pods", Checker: current, Probes: health.Startup | health.Liveness}))
		}
		alone.Start()
		leader.run()
		standby.run()

		assert.True(t, standby.IsReady())
		assert.ErrorContains(t, leader.Err(health.Startup), "has not been started")
		assert.ErrorContains(t, alone.Err(health.Startup), "only a standby under kube.RunElection")
	})
}
