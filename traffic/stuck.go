package traffic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/witness"
)

// This file asks for a restart when handlers never return. Nothing else that requests do causes one.

const (
	// A handler is stuck if it has not returned stuckAfter its client went. A server does not notice
	// that a client has gone while the request's body is unread, so any is after unansweredLimit.
	stuckAfter      = 2 * time.Minute
	unansweredLimit = 10 * time.Minute

	// fewestStuck is how many handlers must be stuck.
	fewestStuck = 3

	// maxOverdue is how many unanswered requests are kept an eye on.
	maxOverdue = 64
)

// An overdueList holds some of the requests that have been waiting for long, oldest first.
type overdueList []overdueRequest

type overdueRequest struct {
	*Request
	noticed, clientWent time.Time // The second is zero while the client is there.
}

func (l *overdueList) update(fresh []*Request, now time.Time) {
	*l = slices.DeleteFunc(*l, func(r overdueRequest) bool { return !r.isWaiting() })
	for _, r := range fresh {
		if len(*l) == maxOverdue {
			// Long polls must not take all the places, so the newest of those gives way.
			newest := len(*l) - 1
			for newest >= maxOverdue/2 && !(*l)[newest].clientWent.IsZero() {
				newest--
			}
			if newest < maxOverdue/2 {
				break
			}
			*l = slices.Delete(*l, newest, newest+1)
		}
		*l = append(*l, overdueRequest{Request: r, noticed: now})
		if r.ctx.Err() != nil {
			(*l)[len(*l)-1].clientWent = now
		}
	}
	for i := range *l {
		if r := &(*l)[i]; r.clientWent.IsZero() && r.ctx.Err() != nil {
			r.clientWent = now
		}
	}
}

// stuck returns the requests whose clients went that long ago.
func (l overdueList) stuck(after time.Duration) overdueList {
	return slices.DeleteFunc(slices.Clone(l), func(r overdueRequest) bool {
		wentLongAgo := !r.clientWent.IsZero() && time.Since(r.clientWent) >= after
		return !wentLongAgo && time.Since(r.noticed) < unansweredLimit
	})
}

func (l overdueList) countStuck(after time.Duration) int { return len(l.stuck(after)) }

// A restartClaim keeps the fleet to one restart at a time.
type restartClaim uint8

const (
	noRestart restartClaim = iota
	wantsRestart
	restarting
)

// Handlers returns a checker for Liveness. It fails if the replica has had to leave, and handlers have
// still not returned two minutes after their clients went. That needs its other checks to work and
// its peers' handlers to return, and takes one replica at a time. Package drain then logs the stacks.
func (c *Checker) Handlers() health.Checker { return health.CheckerFunc(c.checkHandlers) }

func (c *Checker) checkHandlers(ctx context.Context) error {
	reg, check := health.FromContext(ctx)
	c.mu.Lock()
	c.sampler.keepRunning(c, reg, check, forHandlers)
	stuck, leftAt := c.sampler.overdue.stuck(stuckAfter), c.standing.rest.began
	isStuck := len(stuck) >= fewestStuck && leftAt.After(stuck[0].noticed)
	if !isStuck {
		c.restart = noRestart
	}
	claim := c.restart
	c.mu.Unlock()
	if !isStuck {
		return nil
	}

	if claim != restarting {
		claim = c.nextRestartClaim(ctx, reg, claim)
		c.mu.Lock()
		c.restart = claim
		c.mu.Unlock()
	}
	route, _ := routeName(stuck[0].route.appendTo(nil, "")).split()
	err := fmt.Errorf("at least %d handlers have not returned, the oldest on %s for %v",
		len(stuck), printable(route), time.Since(stuck[0].noticed).Round(time.Second))
	err = health.WithReason(err, "handlers are stuck")
	if claim != restarting {
		return health.Excused(err)
	}
	return err
}

// nextRestartClaim takes two rounds to grant a restart, so that two replicas which want one see each other.
func (c *Checker) nextRestartClaim(ctx context.Context, reg *health.Registry, claim restartClaim) restartClaim {
	if len(c.lacking(reg)) > 0 {
		return noRestart // The handlers may be waiting for what is down.
	}
	round, _ := c.peers.Ask(ctx, witness.AllPeers, encode(question{})) // The check of requests reports a client that crashes.
	if round == nil {
		return claim
	}
	var returning, stuckToo int
	for _, p := range peersOf(round) {
		switch {
		case p.report == nil:
		case p.report.Restart == restarting, p.report.Restart == wantsRestart && p.ID < c.fleet.Self().ID:
			return noRestart
		case p.report.Stuck:
			stuckToo++
		case p.serves():
			returning++
		}
	}
	if returning <= stuckToo {
		return noRestart
	}
	return claim + 1
}
