package ctrlhealth

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/kube/internal/watchdog"
)

// caches are the manager's informers, which it makes as it goes.
type caches struct {
	maxLag  time.Duration
	running atomic.Bool // The manager is past its first sync, and is not stopping.

	mu  sync.Mutex
	all []*informer
}

type informer struct {
	cache.SharedIndexInformer
	kind string
	dog  *watchdog.Watchdog
}

type newInformerFunc = func(
	cache.ListerWatcher, runtime.Object, time.Duration, cache.Indexers,
) cache.SharedIndexInformer

// recording returns a constructor that notes each informer. Its ListerWatcher
// has the namespace and the selectors in it.
func (c *caches) recording(create newInformerFunc) newInformerFunc {
	if create == nil {
		create = cache.NewSharedIndexInformer
	}
	return func(
		lw cache.ListerWatcher, object runtime.Object, resync time.Duration, indexers cache.Indexers,
	) cache.SharedIndexInformer {
		source := &watchdog.Source{Inner: lw}
		inner := create(source, object, resync, indexers)
		source.Version = inner.LastSyncResourceVersion
		dog := &watchdog.Watchdog{Informer: inner, Open: source.Unnoted, MaxLag: c.maxLag, Own: source}
		i := &informer{SharedIndexInformer: inner, kind: kindOf(object), dog: dog}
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
		} else if watchdog.HasStarted(i.SharedIndexInformer) {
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

// An attempt asks about two informers at most, takes a second, and is followed by a second's
// pause. So an operator with hundreds adds no more than 60 watches a minute.
const askedAtOnce = 2

// current is the check for Liveness.
func (c *caches) current(ctx context.Context) error {
	synced := slices.DeleteFunc(c.active(), func(i *informer) bool { return !i.HasSynced() })
	if crash := askAbout(ctx, dueAmong(synced)); crash != nil {
		return crash
	}
	return verdictOf(synced, func(err error) error { return watchdog.ForProbe(ctx, err) })
}

// dueAmong returns the informers that are due for a question, beginning with the one that has waited longest.
func dueAmong(informers []*informer) []*informer {
	var due []*informer
	dueSince := map[*informer]time.Time{}
	for _, i := range informers {
		dueSince[i] = i.dog.Due()
		if time.Now().After(dueSince[i]) {
			due = append(due, i)
		}
	}
	slices.SortFunc(due, func(a, b *informer) int { return dueSince[a].Compare(dueSince[b]) })
	return due
}

// askAbout asks the API server about the first few informers that are due. Its error is that of a panic.
func askAbout(ctx context.Context, due []*informer) error {
	asked := due[:min(len(due), askedAtOnce)]
	crashes := make([]error, len(asked))
	var wg sync.WaitGroup
	for n, i := range asked {
		wg.Add(1)
		checkkit.Go(func() error { return i.dog.Ask(ctx) }, func(crash error) {
			crashes[n] = crash
			wg.Done()
		})
	}
	if len(due) > len(asked) {
		// A question that is refused takes no time, and the pace must hold then too.
		time.Sleep(time.Second)
	}
	wg.Wait()
	return errors.Join(crashes...)
}

// usable is the check of what no restart can cure. It asks nobody.
func (c *caches) usable(context.Context) error {
	err := verdictOf(c.active(), func(err error) error {
		if errors.As(err, new(watchdog.Incurable)) {
			return err
		}
		return nil
	})
	if !health.OutcomeOf(err).Fails() && !c.running.Load() {
		return health.WithReason(errors.New("the manager is starting or stopping"), "starting or stopping")
	}
	return err
}

// excusing excuses stuck work while an informer has not synced: a cached read waits for that.
func (c *caches) excusing(work health.Checker) health.CheckerFunc {
	return func(ctx context.Context) error {
		err := work.Check(ctx)
		if err == nil {
			return nil
		}
		for _, i := range c.active() {
			if !i.HasSynced() {
				return health.Excused(fmt.Errorf("%w; it may be waiting for the cache of %s, which has not synced",
					err, i.kind))
			}
		}
		return err
	}
}

// verdictOf names a few informers that fail, or else a few that warn. Each informer's verdict
// goes through filter first.
func verdictOf(informers []*informer, filter func(error) error) error {
	const few = 5
	var failures, excused, warnings []error
	for _, i := range informers {
		err := filter(i.dog.Verdict())
		if err == nil || i.IsStopped() {
			continue
		}
		err = fmt.Errorf("%s: %w", i.kind, err)
		switch health.OutcomeOf(err) {
		case health.OutcomeExcused:
			excused = append(excused, err)
		case health.OutcomeDegraded:
			warnings = append(warnings, err)
		default:
			failures = append(failures, err)
		}
	}
	for _, errs := range [][]error{failures, excused, warnings} {
		if len(errs) > few {
			return fmt.Errorf("%d informers, such as: %w", len(errs), errors.Join(errs[:few]...))
		}
		if len(errs) > 0 {
			return errors.Join(errs...)
		}
	}
	return nil
}
