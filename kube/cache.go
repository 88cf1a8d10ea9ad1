package kube

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/kube/internal/watchdog"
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
// While the informer stands still, it opens a second watch from the informer's version, for
// one second, so the check's Timeout should be 2s or more. The server sends at once what the
// informer has missed. That takes no permission beyond the informer's own. In a registry it
// happens once a minute, or in each third of MaxLag if that is less.
//
// It fails when the informer has stopped, has stood behind for MaxLag, or is ahead of a
// restored etcd. An informer that has not synced, and a watch that is refused again and again,
// fail every probe but Liveness. A server that cannot be reached is a warning, and erases nothing.
type Cache struct{ dog watchdog.Watchdog }

// NewCache returns a checker for an informer. open must watch the same resource,
// in the same namespace.
func NewCache(informer cache.SharedInformer, open WatchFunc, cfg CacheConfig) *Cache {
	return &Cache{watchdog.Watchdog{Informer: informer, Open: open, Tweak: cfg.Tweak, MaxLag: cfg.MaxLag}}
}

// Validate reports every mistake in the arguments of NewCache.
func (c *Cache) Validate() error {
	errs := []error{watchdog.ValidDuration("MaxLag", c.dog.MaxLag)}
	if c.dog.Informer == nil {
		errs = append(errs, errors.New("kube.NewCache needs an informer"))
	}
	if c.dog.Open == nil {
		errs = append(errs, errors.New("kube.NewCache needs the Watch method of the informer's client"))
	}
	return errors.Join(errs...)
}

// Check reports whether the cache is current.
func (c *Cache) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	if reg, _ := health.FromContext(ctx); !c.dog.Informer.IsStopped() && (reg == nil || !time.Now().Before(c.dog.Due())) {
		if err := c.dog.Ask(ctx); err != nil {
			return err
		}
	}
	return watchdog.ForProbe(ctx, c.dog.Verdict())
}
