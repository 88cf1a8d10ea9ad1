package witness

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/health/health"
)

// This file tells the registry, and so package drain, whether clients have somewhere to go.

const (
	// readyPeerGap is the pause between two looks for a ready peer.
	readyPeerGap = 4 * time.Second

	// readyPeerLife is how long the news of one counts, if no newer can be had.
	readyPeerLife = 12 * time.Second
)

// An invitation is a peer's request for a share of the clients.
type invitation struct {
	at     time.Time
	within time.Duration
}

// advisor makes a fleet the [health.Peers] of its registry.
type advisor struct{ fleet *Fleet }

func (a advisor) Advise(ctx context.Context) health.Advice {
	f := a.fleet
	f.mu.Lock()
	advice := health.Advice{Arrival: f.invitation.at, Within: f.invitation.within}
	f.mu.Unlock()
	if !f.reg.IsReady() {
		advice.Elsewhere = f.knowsReadyPeer(ctx)
		advice.Failing = f.requestsFail()
	}
	return advice
}

// knowsReadyPeer asks a few peers, unless a round has just been held.
func (f *Fleet) knowsReadyPeer(ctx context.Context) bool {
	f.mu.Lock()
	isDue := time.Since(f.lastRound.now) >= readyPeerGap
	f.mu.Unlock()
	if isDue {
		_, _ = f.askNow(ctx, firstSample, question{}) // The next attempt reports a client that crashes.
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lastRound.someReady && time.Since(f.lastRound.now) < readyPeerLife
}

// requestsFail goes by the replica's real work if that is counted, and otherwise by whether it is cut off.
func (f *Fleet) requestsFail() bool {
	counted := slices.DeleteFunc(f.snapshots(time.Now()), func(g guardSnapshot) bool {
		return g.work == nil || !g.runs || !g.readiness
	})
	if len(counted) == 0 {
		return errors.Is(f.reg.Err(health.Readiness), ErrCutOff)
	}
	return slices.ContainsFunc(counted, func(g guardSnapshot) bool { return g.told.Fails && !g.told.OnlySlow })
}

// Invite tells the peers that this replica has turned ready, so that each has its clients reconnect
// once, within that time. Some of them will then come here. It reports whether the peers could be
// asked just now. Package traffic calls it for you.
func (f *Fleet) Invite(ctx context.Context, within time.Duration) bool {
	answers, _ := f.askNow(ctx, wideSample, question{Invite: within}) // The next survey reports a client that crashes.
	return answers != nil
}

// ShareClients has this replica's own clients reconnect once, within that time, as a peer's [Fleet.Invite]
// does. Most of them will then go elsewhere. Package traffic calls it for you.
func (f *Fleet) ShareClients(within time.Duration) {
	within = min(max(within, time.Second), 2*time.Minute)
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.invitation.at) < time.Second { // No invitation may slow down one that has just come.
		within = min(within, f.invitation.within)
	}
	f.invitation = invitation{time.Now(), within}
}
