package ctrlhealth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/kube"
)

// caches are the manager's informers, which it makes as it goes.
type caches struct {
	maxLag  time.Duration
	running atomic.Bool // the manager is past its first sync, and is not stopping

	mu  sync.Mutex
	all []*informer
}

type informer struct {
	cache.SharedIndexInformer
	kind    string
	checker *kube.Cache
	refused atomic.Bool // the last watch was not allowed, or its resource is gone
}

type newInformerFunc = func(cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers) cache.SharedIndexInformer

// recording returns a constructor that notes each informer. Its ListerWatcher
// has the namespace and the selectors in it.
func (c *caches) recording(create newInformerFunc) newInformerFunc {
	if create == nil {
		create = cache.NewSharedIndexInformer
	}
	return func(lw cache.ListerWatcher, object runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
		inner := create(lw, object, resync, indexers)
		i := &informer{
			SharedIndexInformer: inner, kind: kindOf(object),
			checker: kube.NewCache(inner, watchFunc(lw), kube.CacheConfig{MaxLag: c.maxLag}),
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.all = append(c.all, i)
		return inner
	}
}

func kindOf(object runtime.Object) string {
	if kind := object.GetObjectKind().GroupVersionKind().Kind; kind != "" {
		return kind
	}
	return reflect.Indirect(reflect.ValueOf(object)).Type().Name()
}

// active returns the informers that have been started, and forgets those that
// have been removed.
func (c *caches) active() (active []*informer) {
	c.mu.Lock()
	all := slices.Clone(c.all)
	c.mu.Unlock()
	for _, i := range all {
		if i.IsStopped() {
			c.forget(i)
		} else if s, ok := i.SharedIndexInformer.(interface{ HasStarted() bool }); !ok || s.HasStarted() {
			active = append(active, i)
		}
	}
	return active
}

func (c *caches) forget(i *informer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = slices.DeleteFunc(c.all, func(other *informer) bool { return other == i })
}

// current is the check for Liveness.
func (c *caches) current(ctx context.Context) error {
	return checkAll(ctx, slices.DeleteFunc(c.active(), func(i *informer) bool { return !i.HasSynced() }))
}

// usable is the check for Readiness. It asks the server only about an informer
// that is known to be in trouble.
func (c *caches) usable(ctx context.Context) error {
	err := checkAll(ctx, slices.DeleteFunc(c.active(), func(i *informer) bool { return i.HasSynced() && !i.refused.Load() }))
	if (err == nil || health.IsDegraded(err)) && !c.running.Load() {
		return health.WithReason(errors.New("the manager is starting or stopping"), "starting or stopping")
	}
	return err
}

func checkAll(ctx context.Context, informers []*informer) error {
	errs := make([]error, len(informers))
	var wg sync.WaitGroup
	for n, i := range informers {
		wg.Go(func() {
			defer recoverInto(&errs[n])
			err := i.checker.Check(ctx)
			i.refused.Store(apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err))
			if err != nil && !i.IsStopped() {
				errs[n] = fmt.Errorf("%s: %w", i.kind, err)
			}
		})
	}
	wg.Wait()
	// Failures are not buried among warnings.
	failures := slices.DeleteFunc(slices.Clone(errs), health.IsDegraded)
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return errors.Join(errs...)
}

// recoverInto makes an error of a panic on a goroutine of ours, which the registry
// could not catch. The log gets the stack with it.
func recoverInto(err *error) {
	if p := recover(); p != nil {
		*err = health.WithReason(fmt.Errorf("%w: %v\n%s", health.ErrPanic, p, debug.Stack()), "panicked")
	}
}
