package kvstore

import (
	"context"
	"errors"
	"time"
)

// This file decides what an attempt of a Feed's check does next. It does no I/O.

// A catchUp is one attempt's wait for the cache to reach a revision.
type catchUp struct {
	// fence is the cluster's revision at the start of the attempt. The cache must reach it.
	fence int64

	// mayAsk is false for a server whose report of progress can overtake events. The
	// client would skip those events when it next reconnects.
	mayAsk bool

	// compareFrom is the time until which the watch is left to answer by itself.
	compareFrom time.Time

	// first is the cache as the attempt found it.
	first cacheState

	requestDue bool // It is time for another request.
	audited    bool // This attempt has made an audit.

	// compared is the cache as it was at the last comparison with etcd, and
	// compareErr is why that comparison gave no answer.
	compared   cacheState
	compareErr error
}

// A move is what an attempt does next.
type move uint8

const (
	wait           move = iota // Wait for a change, or until another request is due.
	pass                       // The cache is current.
	audit                      // The cache seems current, but the watch may have skipped deletes.
	askForProgress             // Ask for the revision, since a watch hears nothing of other keys.
	compare                    // Compare the prefix with the cache, without the watch's help.
	abandonWatch               // The watch has long failed to deliver what the comparison found.
	giveUp                     // Time is up, and the cache is stale.
	giveNoVerdict              // Time is up, and only the comparison is to blame.
)

// errSilence is why a watch is ended that does not deliver what it owes.
var errSilence = errors.New("nothing arrives from etcd")

// next chooses the move. ended is the error of the attempt's context.
func (p *catchUp) next(s feedState, ended error, now time.Time) move {
	reached := s.cache.revision() >= p.fence && !s.cache.wrong
	audited := p.audited || s.cache.audited >= s.cache.applied
	switch {
	case reached && audited:
		return pass
	case reached:
		return audit
	case ended != nil && p.onlyInDoubt(s) && errors.Is(ended, context.DeadlineExceeded):
		return giveNoVerdict
	case ended != nil:
		return giveUp
	case !p.requestDue || !s.idle():
		return wait
	}
	return p.request(s, now)
}

// request chooses how to get news for an idle cache. Asking is cheap, but etcd
// ignores it while the watch is behind, and a proxy always does.
func (p *catchUp) request(s feedState, now time.Time) move {
	askingHelps := p.mayAsk && !now.Before(s.askFrom)
	timeToCompare := !askingHelps || now.After(p.compareFrom)
	alreadyCompared := s.cache == p.compared
	switch {
	case timeToCompare && !alreadyCompared:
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
func (p *catchUp) onlyInDoubt(s feedState) bool {
	broken := s.problem != nil && !errors.Is(s.problem, errSilence)
	return p.compareErr != nil && s.idle() && s.cache == p.first && !broken
}
