package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/kube/internal/watchdog"
)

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
// restored etcd. An informer that has not synced, a watch that is refused again and again, and
// watches that bring nothing for MaxLag fail every probe but Liveness. A server that cannot be
// reached is a warning, and erases nothing. No attempt times out.
//
// An informer that only the leader starts passes on a standby, provided that the registry
// knows of the election: through [RunElection], or because it has a [Lease].
type Cache struct {
	dog      watchdog.Watchdog
	attempts watchdog.Attempts

	// firstLook is when an attempt first found that the informer was not started.
	firstLook func() time.Time
}

// NewCache returns a checker for an informer. open must watch the same resource in the same
// namespace, and give up when ctx ends. The Watch method of a typed, dynamic or metadata client does.
func NewCache(
	informer cache.SharedInformer,
	open func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error),
	cfg CacheConfig,
) *Cache {
	return &Cache{
		dog:       watchdog.Watchdog{Informer: informer, Open: open, Tweak: cfg.Tweak, MaxLag: cfg.MaxLag},
		firstLook: sync.OnceValue(time.Now),
	}
}

// Validate reports every mistake in the arguments of NewCache.
func (c *Cache) Validate() error {
	errs := []error{checkkit.ValidateWait("MaxLag", c.dog.MaxLag)}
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
	return c.attempts.Run(ctx, c.check)
}

func (c *Cache) check(ctx context.Context) error {
	reg, _ := health.FromContext(ctx)
	if reg != nil && c.awaitsLeadership(reg) {
		return nil
	}
	// Outside a registry, the caller sets the pace.
	due := reg == nil || !time.Now().Before(c.dog.Due())
	if due && !c.dog.Informer.IsStopped() {
		if err := c.dog.Ask(ctx); err != nil {
			return err
		}
	}
	return c.dog.Verdict()
}

// startDelay is how long a program may take to start an informer that all replicas run.
// Even one that was started before the registry begins on a goroutine of its own.
const startDelay = time.Second

// awaitsLeadership reports whether the informer is one that only the leader starts, on a standby.
func (c *Cache) awaitsLeadership(reg *health.Registry) bool {
	if watchdog.HasStarted(c.dog.Informer) || time.Since(c.firstLook()) < startDelay {
		return false
	}
	for _, check := range reg.Checks() {
		if election, ok := check.Checker.(candidate); ok && election.standsBy() {
			return true
		}
	}
	return false
}

// A candidate is a checker that knows this replica's part in an election.
type candidate interface{ standsBy() bool }
