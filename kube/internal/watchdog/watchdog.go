// Package watchdog judges whether an informer's cache is current, and whether a restart would help.
package watchdog

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
)

// longestWatch is how long client-go keeps a watch open at most.
const longestWatch = 10 * time.Minute

// A Watchdog keeps what is known of one informer. Call Ask when it is Due, and Verdict at any
// time. It is safe for concurrent use.
type Watchdog struct {
	Informer cache.SharedInformer
	Open     func(context.Context, metav1.ListOptions) (watch.Interface, error)
	Tweak    func(*metav1.ListOptions) // It sets the informer's selectors, and may be nil.
	MaxLag   time.Duration             // Zero means 3m.
	Own      *Source                   // It is the informer's own source, or nil if that is not known.

	requests Calls

	mu    sync.Mutex
	known knowledge

	// aheadAt is the informer's version when the server was found to be behind it, as after
	// a restore of etcd. It is zero otherwise.
	aheadAt uint64
}

func (w *Watchdog) maxLag() time.Duration { return cmp.Or(w.MaxLag, 3*time.Minute) }

// pace returns the time between questions.
func (w *Watchdog) pace() time.Duration { return min(w.maxLag()/3, time.Minute) }

// look notes whether the informer has moved. It returns what is known, and whether the
// informer is ahead of the server.
func (w *Watchdog) look() (k knowledge, isAhead bool) {
	var version string
	if w.Informer.HasSynced() {
		version = w.Informer.LastSyncResourceVersion()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if version != w.known.version {
		w.known = knowledge{version: version, due: time.Now().Add(w.pace())}
	}
	number, err := strconv.ParseUint(version, 10, 64)
	if err == nil && number < w.aheadAt {
		w.aheadAt = 0 // The informer has listed again.
	}
	return w.known, w.aheadAt > 0
}

// Due returns when to call Ask. An informer that moves is never due.
func (w *Watchdog) Due() time.Time {
	k, _ := w.look()
	return k.due
}

// Ask puts one question to the API server, and notes the answer. Its error is that of a panic.
func (w *Watchdog) Ask(ctx context.Context) error {
	k, _ := w.look()
	got := answer{toList: k.listNext}
	var serverVersion uint64
	switch {
	case !k.hasVersion():
		got.err = w.mayWatch(ctx)
	case k.listNext:
		serverVersion, got.err = w.serverVersion(ctx)
	default:
		got.missed, got.err = w.firstMissed(ctx, k.version)
	}
	if errors.Is(got.err, health.ErrPanic) {
		return got.err
	}

	w.look() // The informer may have moved meanwhile.
	w.mu.Lock()
	defer w.mu.Unlock()
	ownVersion, _ := strconv.ParseUint(k.version, 10, 64)
	if serverVersion > 0 && serverVersion < ownVersion {
		w.aheadAt = ownVersion
	}
	if w.known.version == k.version {
		w.known.note(got, time.Now(), w.pace())
	}
	return nil
}
