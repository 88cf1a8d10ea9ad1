package kvstore

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/metadata"
)

// This file holds what a Feed knows of its cache and its watch.

// A feedState is all that a Feed knows. Run and the check share it, under the feed's lock.
type feedState struct {
	running   bool
	busySince time.Time // when the running Load or Apply was called; zero if none runs
	problem   error     // why the feed last broke, until it makes progress
	cache     cacheState

	landmark          landmark
	nextLandmarkCheck time.Time

	endWatch context.CancelCauseFunc // nil if there is no watch
	stream   metadata.MD             // names the watch's stream; nil until it is open

	// askFrom is the time until which asking for progress is taken to be useless.
	askFrom time.Time

	// silentSince is when a comparison first failed to show that the cache is current.
	// It is zero again once the watch delivers something.
	silentSince time.Time

	// stalls counts the watches in a row that were ended for their silence.
	stalls int
}

// A cacheState is what is known of the application's cache. It is zero while
// the cache must be loaded.
type cacheState struct {
	loaded    int64 // Load was given the prefix as it was at this revision.
	applied   int64 // The cache shows this revision.
	keys      int64 // The cache holds this many keys.
	unchanged int64 // The prefix was seen to be still the same at this later revision.
	audited   int64 // No delete up to this revision was lost.
	wrong     bool  // The cache differs from etcd in a way that the watch cannot mend.
}

// revision returns the latest revision that the cache is known to show.
func (c cacheState) revision() int64 { return max(c.applied, c.unchanged) }

// needsLoad reports whether only a new list can make the cache current.
func (c cacheState) needsLoad() bool { return c.applied == 0 || c.wrong }

// advance records that the cache shows a batch.
func (s *feedState) advance(b batch) {
	if len(b.events) > 0 {
		s.cache.keys += b.added
		s.cache.unchanged = 0
	}
	if b.newest != nil {
		s.landmark = landmarkOf(b.newest)
	}
	if b.progress {
		s.askFrom = time.Time{}
	}
	// A partitioned member goes on reporting its old revision.
	if b.revision > s.cache.applied {
		s.cache.applied = b.revision
		s.silentSince = time.Time{}
		s.stalls = 0
		if !s.cache.wrong {
			s.problem = nil
		}
	}
}

// idle reports whether the cache is loaded, and only waits for the watch.
func (s feedState) idle() bool {
	return s.busySince.IsZero() && !s.cache.needsLoad()
}

// overdue reports whether the watch has been silent for too long. The patience
// doubles with each stall, so that a large reply on a slow link can arrive.
func (s feedState) overdue(now time.Time) bool {
	const (
		firstPatience = 750 * time.Millisecond
		maxDoublings  = 6
	)
	if s.endWatch == nil || s.silentSince.IsZero() {
		return false
	}
	patience := firstPatience << min(s.stalls, maxDoublings)
	return now.Sub(s.silentSince) > patience
}

// explain returns the check's error for a cache that has not reached the fence.
func (s feedState) explain(fence int64) error {
	lag := fmt.Sprintf("it is at revision %d, and the cluster at %d", s.cache.revision(), fence)
	if s.cache.needsLoad() {
		lag = "it is not loaded"
	}
	switch {
	case !s.running:
		return fmt.Errorf("%w: Feed.Run is not running", ErrStale)
	case !s.busySince.IsZero():
		busyFor := time.Since(s.busySince).Round(time.Millisecond)
		return fmt.Errorf("%w: %s: a call of Load or Apply has been running for %v", ErrStale, lag, busyFor)
	case s.problem != nil:
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, s.problem)
	default:
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, errSilence)
	}
}
