// Package watchdog judges whether an informer's cache is current, and whether a restart would help.
package watchdog

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/health/health"
)

const (
	longestWatch  = 10 * time.Minute // that client-go keeps open
	obstacleLimit = 30 * time.Second // for which an obstacle is only a warning
)

// A Watchdog keeps what is known of one informer. It is safe for concurrent use.
type Watchdog struct {
	Informer cache.SharedInformer
	Open     func(context.Context, metav1.ListOptions) (watch.Interface, error)
	Tweak    func(*metav1.ListOptions) // may be nil
	MaxLag   time.Duration             // zero means 3m
	Own      *Source                   // the informer's, if that is known

	requests Calls

	mu       sync.Mutex
	known    knowledge
	restored uint64 // the informer's version, when the server was found to be behind it
}

// knowledge holds for as long as the informer stands at one version.
type knowledge struct {
	version  string
	due      time.Time // of the next question; zero before the first
	asked    time.Time // when the last one ended
	unsure   error     // why it could not tell
	current  time.Time // when it was last found so
	askAhead bool      // the next question is a streamed list, which gives the server's version

	behind   *finding
	missed   string // the first event after version; empty if the server has forgotten it
	obstacle *finding
	mute     *finding // watches are accepted, and then bring nothing, not even their end
	unlisted int      // streamed lists that must still succeed, to show that the informer could have listed
}

// A finding has lasted for as long as questions confirmed it. Those that could not tell
// neither erase it nor add to it: after an outage, an informer needs time to come back.
type finding struct {
	lasted time.Duration
	err    error
}

func (w *Watchdog) maxLag() time.Duration { return cmp.Or(w.MaxLag, 3*time.Minute) }
func (w *Watchdog) pace() time.Duration   { return min(w.maxLag()/3, time.Minute) }

// look notes whether the informer has moved, and returns what is known.
func (w *Watchdog) look() (k knowledge, restored bool) {
	var version string
	if w.Informer.HasSynced() {
		version = w.Informer.LastSyncResourceVersion()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if version != w.known.version {
		w.known = knowledge{version: version, due: time.Now().Add(w.pace())}
	}
	if number, err := strconv.ParseUint(version, 10, 64); err == nil && number < w.restored {
		w.restored = 0 // it has listed again
	}
	return w.known, w.restored > 0
}

// Due returns when to call Ask. An informer that moves is never due.
func (w *Watchdog) Due() time.Time {
	k, _ := w.look()
	return k.due
}

// Ask puts one question to the API server.
func (w *Watchdog) Ask(ctx context.Context) error {
	k, _ := w.look()
	var missed string
	var server uint64
	var err error
	switch {
	case k.version == "" || k.version == "0":
		err = w.mayWatch(ctx)
	case k.askAhead:
		server, err = w.serverVersion(ctx)
	default:
		missed, err = w.firstMissed(ctx, k.version)
	}
	if errors.Is(err, health.ErrPanic) {
		return err
	}
	w.look()
	w.mu.Lock()
	defer w.mu.Unlock()
	if own, _ := strconv.ParseUint(k.version, 10, 64); server > 0 && server < own {
		w.restored = own
	}
	if w.known.version == k.version {
		w.known.note(k.askAhead, missed, err, time.Now(), w.pace())
	}
	return nil
}

func (k *knowledge) note(askedAhead bool, missed string, err error, now time.Time, pace time.Duration) {
	gap := now.Sub(k.asked)
	if k.unsure != nil {
		gap = min(gap, pace)
	}
	confirm := func(f *finding) *finding {
		if f == nil {
			return &finding{err: err}
		}
		return &finding{f.lasted + gap, err}
	}
	k.asked, k.due, k.unsure, k.askAhead = now, now.Add(pace), nil, false
	if errors.Is(err, errUnfinished) {
		k.mute = confirm(k.mute)
	} else if err == nil || isForgotten(err) {
		k.mute = nil
	}
	switch {
	case askedAhead && (err == nil || apierrors.IsInvalid(err)): // an older server does not know the question
		if k.behind != nil {
			k.behind, k.unlisted = confirm(k.behind), max(k.unlisted-1, 0)
		}
	case missed != "" || isForgotten(err):
		k.behind, k.missed, k.obstacle, k.askAhead = confirm(k.behind), cmp.Or(k.missed, missed), nil, missed == ""
	case err == nil:
		// A watch from a version in the server's future is silent too.
		k.current, k.askAhead, k.behind, k.missed, k.obstacle, k.unlisted = now, true, nil, "", nil, 0
	case IsRefusal(err) || apierrors.IsInternalError(err):
		k.obstacle = confirm(k.obstacle)
	case askedAhead && k.behind != nil:
		k.unsure, k.unlisted = err, 2 // the informer's backoff fits between two
	default:
		k.unsure = err
	}
}

// Verdict returns what all that is known adds up to. It asks nobody.
func (w *Watchdog) Verdict() error {
	k, restored := w.look()
	own := w.Own.state(k.version, k.current)
	limit := min(w.maxLag(), obstacleLimit)
	var lag error
	if k.behind != nil {
		lag = w.judgeLag(k, own.trying || k.unlisted > 0)
	}
	switch {
	case w.Informer.IsStopped():
		return Because("informer has stopped", "the informer has stopped")
	case !HasStarted(w.Informer):
		return Incurable{Because("not started",
			"the informer has not been started; only a standby under kube.RunElection can do without it")}
	case !w.Informer.HasSynced():
		return Incurable{notSynced(k, own)}
	case restored:
		return Because("etcd was restored", "the informer is ahead of the API server, as after a restore of etcd, and will not notice")
	case k.version == "" || k.version == "0":
		return health.Degraded(Because(CannotTell, "cannot tell whether the cache is current: the informer has no resource version"))
	case own.obstacle != nil:
		return Incurable{WarnUntil(own.obstacle.lasted >= limit/2, obstacle(own.obstacle.err))}
	case k.obstacle != nil:
		return Incurable{WarnUntil(k.obstacle.lasted >= limit, obstacle(k.obstacle.err))}
	case health.OutcomeOf(lag).Fails():
		return lag
	case k.mute != nil && k.mute.lasted >= w.maxLag():
		// A new process would get the same watches.
		return Incurable{Because("watches are silent",
			"watches have brought nothing for %v; look for a proxy that holds back the API server's answers: %w",
			k.mute.lasted.Round(time.Second), k.mute.err)}
	case lag != nil:
		return lag
	case k.unsure != nil:
		return health.Degraded(Because(CannotTell, "cannot tell whether the cache is current: %w", k.unsure))
	}
	return nil
}

func notSynced(k knowledge, own state) error {
	if f := cmp.Or(own.obstacle, k.obstacle); f != nil {
		return Because(health.ReasonOf(obstacle(f.err)), "the informer has not synced: %w", f.err)
	}
	if k.unsure != nil {
		return Because("not synced", "the informer has not synced: %w", k.unsure)
	}
	return Because("not synced", "the informer has not synced; if this lasts, see that it may list")
}

func (w *Watchdog) judgeLag(k knowledge, trying bool) error {
	what, limit := "has missed "+k.missed, w.maxLag()
	if k.missed == "" {
		// Without bookmarks, a current informer's version grows old too, until its watch ends.
		what, limit = "is at a version that the API server has forgotten", limit+longestWatch
	}
	switch {
	case k.behind.lasted <= limit:
		return health.Degraded(Because("cache is behind", "the informer %s; it has %v to catch up", what, limit))
	case trying:
		return Incurable{Because("cache is behind", "the informer %s, and cannot list or watch yet", what)}
	}
	return Because("watch has stalled", "the watch has stalled: the informer %s, and has not moved for %v; the limit is %v",
		what, k.behind.lasted.Round(time.Second), limit)
}
