package watchdog

import (
	"cmp"
	"time"

	"github.com/health/health"
)

// obstacleLimit is how long an obstacle is only a warning.
const obstacleLimit = 30 * time.Second

// Verdict returns what all that is known adds up to. It asks nobody.
func (w *Watchdog) Verdict() error {
	k, isAhead := w.look()
	own := w.Own.state(k.version, k.currentAt)
	limit := min(w.maxLag(), obstacleLimit)
	var lag error
	if k.behind != nil {
		cannotList := own.trying || k.listsNeeded > 0
		lag = w.judgeLag(k, cannotList)
	}

	// The first case that applies is the verdict.
	switch {
	case w.Informer.IsStopped():
		return Because("informer has stopped", "the informer has stopped")
	case !HasStarted(w.Informer):
		return Incurable{Because("not started",
			"the informer has not been started; only a standby under kube.RunElection can do without it")}
	case !w.Informer.HasSynced():
		return Incurable{notSynced(k, own)}
	case isAhead:
		return Because("etcd was restored",
			"the informer is ahead of the API server, as after a restore of etcd, and will not notice")
	case !k.hasVersion():
		return health.Degraded(Because(CannotTell,
			"cannot tell whether the cache is current: the informer has no resource version"))
	case own.obstacle != nil:
		return Incurable{WarnUntil(own.obstacle.lasted >= limit/2, describeObstacle(own.obstacle.err))}
	case k.obstacle != nil:
		return Incurable{WarnUntil(k.obstacle.lasted >= limit, describeObstacle(k.obstacle.err))}
	case health.OutcomeOf(lag).Fails():
		return lag
	case k.silent != nil && k.silent.lasted >= w.maxLag():
		// A new process would get the same watches.
		return Incurable{Because("watches are silent",
			"watches have brought nothing for %v; look for a proxy that holds back the API server's answers: %w",
			k.silent.lasted.Round(time.Second), k.silent.err)}
	case lag != nil:
		return lag
	case k.unsure != nil:
		return health.Degraded(Because(CannotTell, "cannot tell whether the cache is current: %w", k.unsure))
	}
	return nil
}

// notSynced says that the informer has not synced, with the best cause that is known.
func notSynced(k knowledge, own sourceState) error {
	if obstacle := cmp.Or(own.obstacle, k.obstacle); obstacle != nil {
		reason := health.ReasonOf(describeObstacle(obstacle.err))
		return Because(reason, "the informer has not synced: %w", obstacle.err)
	}
	if k.unsure != nil {
		return Because("not synced", "the informer has not synced: %w", k.unsure)
	}
	return Because("not synced", "the informer has not synced; if this lasts, see that it may list")
}

// judgeLag returns the verdict on an informer that is behind. If it cannot list, nor could a new process.
func (w *Watchdog) judgeLag(k knowledge, cannotList bool) error {
	what := "has missed " + k.missed
	limit := w.maxLag()
	if k.missed == "" {
		what = "is at a version that the API server has forgotten"
		// Without bookmarks, a current informer's version grows old too, until its watch ends.
		limit += longestWatch
	}
	switch {
	case k.behind.lasted <= limit:
		return health.Degraded(Because("cache is behind", "the informer %s; it has %v to catch up", what, limit))
	case cannotList:
		return Incurable{Because("cache is behind", "the informer %s, and cannot list or watch yet", what)}
	}
	return Because("watch has stalled",
		"the watch has stalled: the informer %s, and has not moved for %v; the limit is %v",
		what, k.behind.lasted.Round(time.Second), limit)
}
