package kube_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/kube"
)

type watchFunc = func(context.Context, metav1.ListOptions) (watch.Interface, error)

// These tests are about the limits, which take minutes. Those against a real
// server are in internal/lab/kubelab/operator.

type informerAt struct {
	cache.SharedInformer
	version string
}

func (*informerAt) IsStopped() bool                   { return false }
func (*informerAt) HasSynced() bool                   { return true }
func (i *informerAt) LastSyncResourceVersion() string { return i.version }

func statusOf(err error) health.Status {
	switch {
	case err == nil:
		return health.Pass
	case health.IsDegraded(err):
		return health.Warn
	}
	return health.Fail
}

func TestHowLongACacheMayLag(t *testing.T) {
	sends := func(events ...watch.Event) watchFunc {
		return func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w := watch.NewRaceFreeFake()
			for _, e := range events {
				w.Action(e.Type, e.Object)
			}
			time.AfterFunc(time.Second, w.Stop)
			return w, nil
		}
	}
	at := func(version string) watchFunc {
		return sends(watch.Event{Type: watch.Bookmark, Object: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}})
	}
	var (
		refuses = func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			return nil, apierrors.NewUnauthorized("no")
		}
		behind    = sends(watch.Event{Type: watch.Deleted, Object: &corev1.Pod{}})
		bookmark  = sends(watch.Event{Type: watch.Bookmark, Object: &corev1.Pod{}})
		forgotten = sends(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus})
		away      = func(context.Context, metav1.ListOptions) (watch.Interface, error) { return nil, errors.New("refused") }
		broken    = func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewEmptyWatch(), nil }
		silent    = func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil }
	)
	type step struct {
		after   time.Duration
		version string
		server  watchFunc
		want    health.Status
	}
	const minute, warn, fail = time.Minute, health.Warn, health.Fail
	for name, steps := range map[string][]step{
		"stalled":                  {{0, "5", behind, warn}, {3*minute - time.Second, "5", behind, warn}, {time.Second, "5", behind, fail}, {0, "6", sends(), health.Pass}},
		"moving":                   {{0, "5", behind, warn}, {4 * minute, "6", behind, warn}},
		"bookmarks are no news":    {{0, "5", bookmark, health.Pass}},
		"an outage erases nothing": {{0, "5", behind, warn}, {90 * time.Second, "5", behind, warn}, {minute, "5", away, warn}, {minute, "5", behind, warn}, {minute, "5", behind, fail}, {minute, "5", away, fail}},
		"refused for a moment":     {{0, "5", refuses, warn}, {minute, "5", sends(), health.Pass}},
		"refused for good":         {{0, "5", refuses, warn}, {minute, "5", refuses, fail}, {minute, "5", silent, fail}},
		"ahead of the server":      {{0, "5", sends(), health.Pass}, {minute, "5", at("4"), fail}, {minute, "6", sends(), fail}, {0, "4", sends(), health.Pass}},
		"level with the server":    {{0, "5", sends(), health.Pass}, {minute, "5", at("5"), health.Pass}},
		"an outage adds nothing":   {{0, "5", behind, warn}, {4 * minute, "5", away, warn}, {0, "5", behind, warn}, {4 * minute, "5", behind, fail}},
		"no answer is no pass":     {{0, "5", broken, warn}, {0, "5", silent, warn}, {time.Hour, "5", silent, warn}},
		"forgotten":                {{0, "5", forgotten, warn}, {13 * minute, "5", forgotten, warn}, {time.Second, "5", forgotten, fail}},
		"missed, then forgotten":   {{0, "5", behind, warn}, {4 * minute, "5", forgotten, fail}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var informer informerAt
				var server watchFunc
				checker := kube.NewCache(&informer, func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
					return server(ctx, o)
				}, kube.CacheConfig{})
				for n, s := range steps {
					time.Sleep(s.after)
					informer.version, server = s.version, s.server
					err := checker.Check(t.Context())
					assert.Equal(t, s.want, statusOf(err), "step %d: %v", n, err)
				}
				time.Sleep(time.Minute) // for the watches to end
			})
		})
	}
}

func TestAnInformerThatCannotListIsNotKilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Bool
		reg := healthtest.New(t, health.Check{Name: "pods", Probes: health.Liveness, Checker: kube.NewCache(&informerAt{version: "5"},
			func(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
				if o.SendInitialEvents == nil {
					return nil, apierrors.NewResourceExpired("too old")
				} else if !lists.Load() {
					return nil, apierrors.NewTooManyRequests("busy", 1)
				}
				w := watch.NewRaceFreeFake()
				w.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "9"}})
				return w, nil
			}, kube.CacheConfig{})})
		for range 60 {
			time.Sleep(time.Minute)
			assert.True(t, reg.IsLive())
		}
		lists.Store(true)
		time.Sleep(2 * time.Minute)
		assert.True(t, reg.IsLive(), "it may still be backing off")
		time.Sleep(3 * time.Minute)
		assert.False(t, reg.IsLive(), "it could have listed by now")
	})
}

func TestOneWatchAMinuteAndNoneForAnInformerThatMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watches atomic.Int32
		informer := new(movingInformer)
		reg := healthtest.New(t, health.Check{Name: "pods", Checker: kube.NewCache(informer, func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			watches.Add(1)
			w := watch.NewRaceFreeFake()
			time.AfterFunc(time.Second, w.Stop)
			return w, nil
		}, kube.CacheConfig{})})
		for range 600 {
			informer.moves.Add(1)
			time.Sleep(time.Second)
		}
		assert.Zero(t, watches.Load())
		time.Sleep(10 * time.Minute)
		assert.InDelta(t, 9, watches.Load(), 1)
		assert.Len(t, reg.History("pods"), 1, "it has passed all along")
	})
}

type movingInformer struct {
	informerAt
	moves atomic.Int64
}

func (i *movingInformer) LastSyncResourceVersion() string {
	return strconv.FormatInt(1+i.moves.Load(), 10)
}
