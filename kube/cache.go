package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
)

// A WatchFunc opens a watch, and gives up when ctx ends. The Watch method of a
// typed, dynamic or metadata client is one.
type WatchFunc func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)

// CacheConfig configures a [Cache]. The zero value works.
type CacheConfig struct {
	// Tweak sets the informer's selectors: pass the function that its factory got.
	// Nil means that it has none.
	Tweak func(*metav1.ListOptions)

	// MaxLag is how long the informer may stand still behind a server that
	// answers. Zero means 3m, since after an outage client-go may wait for a
	// minute, twice, before it lists again.
	MaxLag time.Duration
}

// A Cache is a checker that an informer's cache is current; put it on Startup and
// Liveness. It is safe for concurrent use.
//
// An attempt opens a second watch from the informer's version, for one second,
// so the check's Timeout should be 2s or more. The server sends at once what the
// informer has missed, and nothing if it is current. That takes no permission
// beyond the informer's own.
//
// It fails when the informer has stopped, or has stood behind for MaxLag. A server
// that cannot be reached is a warning, and MaxLag counts anew after it. An informer
// that has not synced, and a watch that is refused, fail every probe but Liveness.
type Cache struct {
	informer cache.SharedInformer
	open     WatchFunc
	cfg      CacheConfig

	mu  sync.Mutex
	lag lag
}

// A lag is a time in which the informer has stood at one version, and the server
// has always had more to say.
type lag struct {
	version string
	since   time.Time
	missed  string // the first event after version; empty if the server has forgotten it
}

// longestWatch is how long client-go keeps one watch open.
const longestWatch = 10 * time.Minute

// NewCache returns a checker for an informer. open must watch the same resource,
// in the same namespace.
func NewCache(informer cache.SharedInformer, open WatchFunc, cfg CacheConfig) *Cache {
	cfg.MaxLag = cmp.Or(cfg.MaxLag, 3*time.Minute)
	return &Cache{informer: informer, open: open, cfg: cfg}
}

// Validate reports a missing argument, or a wrong MaxLag.
func (c *Cache) Validate() error {
	switch {
	case c.informer == nil:
		return errors.New("kube.NewCache needs an informer")
	case c.open == nil:
		return errors.New("kube.NewCache needs the Watch method of the informer's client")
	}
	return validDuration("MaxLag", c.cfg.MaxLag)
}

// Check reports whether the cache is current.
func (c *Cache) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	if c.informer.IsStopped() {
		return because("informer has stopped", "the informer has stopped")
	}
	if !c.informer.HasSynced() {
		return incurable(ctx, c.whyNotSynced(ctx))
	}
	version := c.informer.LastSyncResourceVersion()
	if version == "" || version == "0" { // a watch from there would send every object
		return health.Degraded(because(cannotTell, "cannot tell whether the cache is current: the informer has no resource version"))
	}

	missed, err := c.firstEventAfter(ctx, version)
	switch {
	case errors.Is(err, health.ErrPanic):
		return err
	case err != nil && !isForgotten(err):
		c.forgetLag()
		if isRefusal(err) {
			return incurable(ctx, because("refused", "the API server refuses the watch: %w", err))
		}
		return health.Degraded(because(cannotTell, "cannot tell whether the cache is current: %w", err))
	case err == nil && missed == "", c.informer.LastSyncResourceVersion() != version:
		c.forgetLag()
		return nil
	}
	return c.judge(c.noteLag(version, missed))
}

func (c *Cache) judge(l lag) error {
	age := time.Since(l.since)
	what, limit := "has missed "+l.missed, c.cfg.MaxLag
	if l.missed == "" {
		// Without bookmarks, a current informer's version grows old too, until its watch ends.
		what, limit = "is at a version that the API server has forgotten", limit+longestWatch
	}
	if age > limit {
		return because("watch has stalled", "the watch has stalled: the informer %s, and has not moved for %v; the limit is %v", what, age.Round(time.Second), limit)
	}
	return health.Degraded(because("cache is behind", "the informer %s; it has %v to catch up", what, limit))
}

func (c *Cache) noteLag(version, missed string) lag {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lag.version != version {
		c.lag = lag{version: version, since: time.Now()}
	}
	c.lag.missed = cmp.Or(c.lag.missed, missed)
	return c.lag
}

func (c *Cache) forgetLag() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lag = lag{}
}

// whyNotSynced finds the cause, which the informer keeps to itself.
func (c *Cache) whyNotSynced(ctx context.Context) error {
	// The oldest version there is: the server checks the request, and has nothing to send.
	if _, err := c.firstEventAfter(ctx, "1"); err != nil && !isForgotten(err) {
		return because("not synced", "the informer has not synced: %w", err)
	}
	return because("not synced", "the informer has not synced, though the API server allows a watch; if this lasts, see that it is started, and may list")
}

// firstEventAfter describes the first change after a version, or returns "" if
// there has been none.
func (c *Cache) firstEventAfter(ctx context.Context, version string) (string, error) {
	ctx, cancel := impatient(ctx)
	defer cancel()
	var tweaked metav1.ListOptions
	if c.cfg.Tweak != nil {
		c.cfg.Tweak(&tweaked)
	}
	seconds := int64(1)
	w, err := c.open(ctx, metav1.ListOptions{
		LabelSelector: tweaked.LabelSelector, FieldSelector: tweaked.FieldSelector,
		Watch: true, ResourceVersion: version, TimeoutSeconds: &seconds,
	})
	if err != nil {
		return "", err
	}
	defer discard(w)

	for opened := time.Now(); ; {
		var event watch.Event
		var open bool
		select {
		case event, open = <-w.ResultChan():
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return "", fmt.Errorf("the API server did not finish a watch of 1s in time: %w", ctx.Err())
		case !open && time.Since(opened) < 250*time.Millisecond:
			// client-go turns a broken connection into an empty watch.
			return "", errors.New("the connection to the API server broke")
		case !open:
			return "", nil
		case event.Type == watch.Error:
			return "", apierrors.FromObject(event.Object)
		case event.Type != watch.Bookmark:
			return describe(event), nil
		}
	}
}

// discard ends a watch. One that went through watch.Filter keeps a goroutine
// until its last event has been taken.
func discard(w watch.Interface) {
	w.Stop()
	go func() {
		for range w.ResultChan() {
			continue
		}
	}()
}

func describe(event watch.Event) string {
	change := map[watch.EventType]string{watch.Added: "the arrival", watch.Modified: "a change", watch.Deleted: "the removal"}[event.Type]
	object, err := meta.Accessor(event.Object)
	if err != nil {
		return change + " of an object"
	}
	return fmt.Sprintf("%s of %q", change, cache.MetaObjectToName(object))
}

func isForgotten(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }
