package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/metadata"
)

// This file is what a Feed knows, and what an attempt does about it. It does no I/O.

type feedState struct {
	running bool
	busy    time.Time // when the running Load or Apply was called
	problem error     // why the feed last broke, until it makes progress
	cache   cacheState

	landmark   landmark
	nextSurvey time.Time // of the landmark

	restart context.CancelCauseFunc // ends the watch; nil if there is none
	stream  metadata.MD             // names the watch's stream; nil until it is open
	askFrom time.Time               // until then, asking for progress is taken to be useless
	silent  time.Time               // since when the watch has owed us news
	stalls  int                     // watches in a row that were ended for their silence
}

// A cacheState is what is known of the application's cache. It is zero while
// the cache must be loaded.
type cacheState struct {
	loaded    int64 // the revision of the list
	applied   int64 // the cache shows this revision
	keys      int64 // how many keys that makes
	unchanged int64 // the prefix was seen to be the same at this later revision
	audited   int64 // no delete up to this revision was lost
	wrong     bool  // the watch cannot mend it
}

// revision returns the latest revision that the cache is known to show.
func (c cacheState) revision() int64 { return max(c.applied, c.unchanged) }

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
		s.cache.applied, s.silent, s.stalls = b.revision, time.Time{}, 0
		if !s.cache.wrong {
			s.problem = nil
		}
	}
}

// A pursuit is one attempt's wait for the cache to reach a revision.
type pursuit struct {
	fence int64

	// mayAsk is false for a server whose report of progress can overtake events. The
	// client would skip those events when it next reconnects.
	mayAsk      bool
	compareFrom time.Time  // until then, the watch is left to answer
	first       cacheState // as the attempt found it

	due      bool       // it is time for another request
	audited  bool       // in this attempt
	compared cacheState // the last one to be compared
	doubt    error      // why that gave no answer
}

// A move is what an attempt does next.
type move uint8

const (
	wait           move = iota // for a change, or until another request is due
	pass                       // the cache is current
	audit                      // it seems so, but the watch may have skipped deletes
	askForProgress             // a watch hears nothing of other keys unless it asks
	compare                    // the prefix with the cache, without the watch's help
	abandonWatch               // it has long owed what the comparison found
	giveUp                     // time is up, and the cache is stale
	giveNoVerdict              // time is up, and only the comparison is to blame
)

// errSilence is why a watch is ended that does not deliver what it owes.
var errSilence = errors.New("nothing arrives from etcd")

// next chooses the move. ended is the error of the attempt's context.
func (p *pursuit) next(s feedState, ended error, now time.Time) move {
	c := s.cache
	switch reached := c.revision() >= p.fence && !c.wrong; {
	case reached && (p.audited || c.audited >= c.applied):
		return pass
	case reached:
		return audit
	case ended != nil && p.onlyInDoubt(s) && errors.Is(ended, context.DeadlineExceeded):
		return giveNoVerdict
	case ended != nil:
		return giveUp
	case !p.due || !s.idle():
		return wait
	}
	return p.request(s, now)
}

// request chooses how to get news for an idle cache. Asking is cheap, but etcd
// ignores it while the watch is behind, and a proxy always does.
func (p *pursuit) request(s feedState, now time.Time) move {
	askingHelps := p.mayAsk && !now.Before(s.askFrom)
	switch compared := s.cache == p.compared; {
	case !compared && (!askingHelps || now.After(p.compareFrom)):
		return compare
	case s.overdue(now):
		return abandonWatch
	case p.mayAsk && s.stream != nil:
		return askForProgress
	}
	return wait
}

// onlyInDoubt reports whether nothing speaks against the cache, but that the
// comparison gave no answer.
func (p *pursuit) onlyInDoubt(s feedState) bool {
	broken := s.problem != nil && !errors.Is(s.problem, errSilence)
	return p.doubt != nil && s.idle() && s.cache == p.first && !broken
}

// idle reports whether the cache is loaded, and only waits for the watch.
func (s feedState) idle() bool { return s.busy.IsZero() && s.cache.applied != 0 && !s.cache.wrong }

// overdue reports whether the watch has owed news for too long. The patience
// doubles, so that a large reply on a slow link can arrive.
func (s feedState) overdue(now time.Time) bool {
	return s.restart != nil && !s.silent.IsZero() && now.Sub(s.silent) > (750*time.Millisecond)<<min(s.stalls, 6)
}

func (s feedState) explain(fence int64) error {
	lag := fmt.Sprintf("it is at revision %d, and the cluster at %d", s.cache.revision(), fence)
	if s.cache.applied == 0 || s.cache.wrong {
		lag = "it is not loaded"
	}
	switch {
	case !s.running:
		return fmt.Errorf("%w: Feed.Run is not running", ErrStale)
	case !s.busy.IsZero():
		return fmt.Errorf("%w: %s: a call of Load or Apply has been running for %v", ErrStale, lag, time.Since(s.busy).Round(time.Millisecond))
	case s.problem != nil:
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, s.problem)
	default:
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, errSilence)
	}
}
