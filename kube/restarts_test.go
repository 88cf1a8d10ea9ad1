package kube_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/kube"
)

// These tests are about what must not restart an operator, however long it lasts.

func pod(name, version string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: version}}
}

// watchOf returns a watch that has these events, and ends after a second.
func watchOf(events ...watch.Event) watch.Interface {
	w := watch.NewRaceFreeFake()
	for _, event := range events {
		w.Action(event.Type, event.Object)
	}
	time.AfterFunc(time.Second, w.Stop)
	return w
}

// onLiveness starts a registry with the one check "it".
func onLiveness(t *testing.T, checker health.Checker) *health.Registry {
	reg := newRegistry(t)
	require.NoError(t, reg.Register(health.Check{Name: "it", Checker: checker, Probes: health.Liveness}))
	reg.Start()
	return reg
}

func everFailed(reg *health.Registry) bool {
	for _, change := range reg.History("it") {
		if change.To == health.Fail {
			return true
		}
	}
	return false
}

// slowLeases reads leases without a look at the context.
type slowLeases struct {
	coordination.LeaseInterface
	stall func()
}

func (l slowLeases) Leases(string) coordination.LeaseInterface { return l }

func (l slowLeases) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	l.stall()
	return nil, apierrors.NewServiceUnavailable("late")
}

// A busyInformer is slow to answer, as one is while it takes in a large list.
type busyInformer struct {
	informerAt
	stall func()
}

func (i *busyInformer) HasSynced() bool {
	i.stall()
	return true
}

func TestNoAttemptTimesOut(t *testing.T) {
	idle := func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watchOf(), nil }
	for name, checker := range map[string]func(stall func()) health.Checker{
		"a watch ignores its context": func(stall func()) health.Checker {
			return kube.NewCache(&informerAt{version: "5"}, func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				stall()
				return watch.NewEmptyWatch(), nil
			}, kube.CacheConfig{})
		},
		"the informer is busy": func(stall func()) health.Checker {
			return kube.NewCache(&busyInformer{informerAt{version: "5"}, stall}, idle, kube.CacheConfig{})
		},
		"a read of the lease ignores its context": func(stall func()) health.Checker {
			lock := leaseLock(fake.NewSimpleClientset(), "a")
			lock.Client = slowLeases{stall: stall}
			return kube.NewLease(lock, kube.LeaseConfig{})
		},
	} {
		for length, pause := range map[string]time.Duration{"for 10s": 10 * time.Second, "for good": 1000 * time.Hour} {
			t.Run(name+" "+length, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var waiting atomic.Int32
					reg := onLiveness(t, checker(func() {
						waiting.Add(1)
						defer waiting.Add(-1)
						select {
						case <-time.After(pause):
						case <-t.Context().Done():
						}
					}))
					elapse(time.Hour)
					assert.False(t, everFailed(reg), "%v", reg.History("it"))
					res, _ := reg.Result("it")
					assert.Equal(t, "cannot tell", res.Reason)
					assert.LessOrEqual(t, waiting.Load(), int32(3), "calls must not pile up")
					t.Cleanup(func() { elapse(time.Minute) })
				})
			})
		}
	}
}

func TestAPanicInAWatchIsAFailedAttempt(t *testing.T) {
	panics := func(context.Context, metav1.ListOptions) (watch.Interface, error) { panic("oops") }
	err := kube.NewCache(&informerAt{version: "5"}, panics, kube.CacheConfig{}).Check(t.Context())
	assert.ErrorIs(t, err, health.ErrPanic)
	assert.ErrorContains(t, err, "oops")
}

func TestSilentWatchesFailEveryProbeButLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		current := kube.NewCache(&informerAt{version: "5"}, func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			if mended.Load() {
				return watchOf(), nil
			}
			return watch.NewFake(), nil
		}, kube.CacheConfig{})
		reg := onLiveness(t, current)
		require.NoError(t, reg.Register(health.Check{Name: "ready", Checker: current}))

		elapse(3 * time.Minute)
		assert.True(t, reg.IsReady())
		elapse(3 * time.Minute)
		assert.ErrorContains(t, reg.Err(health.Readiness), "watches have brought nothing")
		elapse(time.Hour)
		assert.False(t, everFailed(reg))
		res, _ := reg.Result("it")
		assert.Equal(t, "watches are silent", res.Reason)

		mended.Store(true)
		elapse(2 * time.Minute)
		assert.True(t, reg.IsReady())
		t.Cleanup(func() { elapse(time.Minute) })
	})
}

type informerWith struct {
	informerAt
	store cache.Store
}

func (i *informerWith) GetStore() cache.Store { return i.store }

// The informer has the pods "new" and "old", and stands at the version of the old one.
func TestAnOldVersionIsAStallOnlyIfTheStoreLacksSomething(t *testing.T) {
	event := func(kind watch.EventType, name, version string) watch.Event {
		return watch.Event{Type: kind, Object: pod(name, version)}
	}
	type events = []watch.Event
	var (
		hasOld    = event(watch.Added, "old", "5")
		hasNew    = event(watch.Added, "new", "9")
		forgotten = events{{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}}
	)
	for name, server := range map[string]struct {
		since, all events
		stalled    bool
	}{
		"it has the later object":      {since: events{event(watch.Added, "new", "7"), event(watch.Modified, "new", "9")}},
		"another came and went":        {since: events{event(watch.Added, "x", "6"), event(watch.Deleted, "x", "7"), hasNew}},
		"one was deleted and replaced": {since: events{event(watch.Deleted, "new", "8"), hasNew}},
		"it lacks an object":           {since: events{hasNew, event(watch.Added, "x", "10")}, stalled: true},
		"it lacks a change":            {since: events{hasNew, event(watch.Modified, "old", "10")}, stalled: true},
		"it lacks a removal":           {since: events{hasNew, event(watch.Deleted, "new", "10")}, stalled: true},
		"forgotten, and the same":      {since: forgotten, all: events{hasNew, hasOld}},
		"forgotten, and one is gone":   {since: forgotten, all: events{hasOld}, stalled: true},
		"forgotten, and one is newer":  {since: forgotten, all: events{event(watch.Added, "new", "10"), hasOld}, stalled: true},
		"forgotten, and there is more": {since: forgotten, all: events{hasNew, hasOld, event(watch.Added, "x", "10")}, stalled: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				informer := &informerWith{informerAt{version: "5"}, cache.NewStore(cache.MetaNamespaceKeyFunc)}
				require.NoError(t, informer.store.Add(pod("old", "5")))
				require.NoError(t, informer.store.Add(pod("new", "9")))
				reg := onLiveness(t, kube.NewCache(informer, func(_ context.Context, opts metav1.ListOptions) (watch.Interface, error) {
					switch {
					case opts.SendInitialEvents != nil:
						return watchOf(event(watch.Bookmark, "", "20")), nil
					case opts.ResourceVersion == "":
						return watchOf(server.all...), nil
					}
					return watchOf(server.since...), nil
				}, kube.CacheConfig{}))
				elapse(time.Hour)
				assert.Equal(t, server.stalled, everFailed(reg), "%v", reg.History("it"))
				t.Cleanup(func() { elapse(time.Minute) })
			})
		})
	}
}
