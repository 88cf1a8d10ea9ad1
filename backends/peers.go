package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// PeersConfig configures [Peers]. The zero value works.
type PeersConfig struct {
	// Probe is as in [Config]. For gRPC, use the Probe method of a grpchealth.Pool.
	Probe func(ctx context.Context, addr string) error

	// Interval is the time between two probes of a peer, while there are no more than
	// 64. More peers than that share 64 probes in each Interval. Zero means 200ms.
	Interval time.Duration

	// Concurrency is as in [Config], but zero means 512.
	Concurrency int

	// Timeout limits one probe. Zero means 1s, since a peer is busy with requests.
	Timeout time.Duration

	// Linger is how long a peer that is no longer listed stays in use, as long as it
	// passes every probe. So records that were deleted, or lost with their store, cost
	// no request while their owners write them again. Zero means 1m.
	Linger time.Duration
}

// Peers chooses among addresses that nothing vouches for, such as the replicas that
// a kvstore.Feed lists. Such a list is stale while its store is away, so each peer is
// probed all the time: one failure takes it out, and one pass brings it back. It is
// safe for concurrent use.
//
// A new peer is probed at once. After that, peers share 64 probes in each Interval, and
// those that requests want most go first. When several fail together, all are probed at once.
type Peers struct {
	set       *Set // probes the peers; its lock guards the fields below
	linger    time.Duration
	directory directory

	known     map[string]*peer
	lists     uint64 // counts the calls of Follow
	malformed string // an address that was left out, quoted
	sweep     alarm  // forgets the peers that linger no more
	sweeping  bool
}

const (
	sweepGap = time.Second

	// peersConcurrency is high, since the probe of a silent peer keeps its place for a
	// whole timeout. It is the pacer that keeps the load down.
	peersConcurrency = 512
)

// NewPeers returns peers that have yet to be given to [Peers.Follow].
func NewPeers(cfg PeersConfig) (*Peers, error) {
	set, err := New(Config{
		Probe:       cfg.Probe,
		Interval:    cfg.Interval,
		Timeout:     cmp.Or(cfg.Timeout, time.Second),
		Concurrency: cmp.Or(cfg.Concurrency, peersConcurrency),
	})
	err = errors.Join(err, checkkit.ValidateWait("backends: PeersConfig.Linger", cfg.Linger))
	if err != nil {
		return nil, err
	}
	set.verify = nil // No Kubernetes calls a peer not ready, so a pass overrules nobody.
	set.pacer = new(pacer)
	return &Peers{set: set, linger: cmp.Or(cfg.Linger, time.Minute), known: map[string]*peer{}}, nil
}

// Follow replaces the list: for each host:port, what it holds, such as the names of
// models. Its time is linear in the list, which it neither changes nor keeps.
//
// The list is written by others, so a malformed address spoils nothing: it is left
// out, and Check warns of it. After Close it returns [health.ErrClosed].
func (p *Peers) Follow(holdings map[string][]string) error {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	if p.set.closed {
		return health.ErrClosed
	}
	p.lists++
	p.malformed = ""
	listed := 0
	for addr, holds := range holdings {
		old := p.known[addr]
		if old == nil && !validAddr(addr) {
			// Taking the greatest names the same address each time, whatever the map's order.
			p.malformed = max(p.malformed, checkkit.Quote(addr))
			continue
		}
		p.listLocked(addr, holds, old)
		listed++
	}
	if listed < len(p.known) {
		p.sweepLocked()
	}
	p.directory.publish()
	p.set.startProbesLocked()
	return nil
}

// listLocked takes in one entry of the list. old is nil if the address is new.
func (p *Peers) listLocked(addr string, holds []string, old *peer) {
	if old != nil && slices.Equal(old.holds, holds) {
		old.listedIn = p.lists
		if old.lingers.Load() {
			old.lingers.Store(false)
		}
		return
	}
	next := &peer{holds: slices.Clone(holds), listedIn: p.lists}
	if old == nil {
		next.target = p.set.addLocked(addr)
	} else {
		next.target = old.target
		p.directory.remove(old)
	}
	p.known[addr] = next
	p.directory.add(next)
}

// sweepLocked lets the peers that are not listed linger, and forgets those that may no longer.
func (p *Peers) sweepLocked() {
	now := time.Now()
	lingering := false
	for addr, peer := range p.known {
		if peer.listedIn == p.lists {
			continue
		}
		if !peer.lingers.Swap(true) {
			peer.unlistedAt = now
			peer.target.demand.Add(1) // it may be about to stop, so its next probe is urgent
		}
		if peer.target.inUse.Load() && now.Sub(peer.unlistedAt) < p.linger {
			lingering = true
			continue
		}
		delete(p.known, addr)
		p.directory.remove(peer)
		p.set.removeLocked(peer.target)
	}
	p.set.pruneLocked()
	if lingering && !p.sweeping {
		p.sweeping = true
		p.set.setAlarmLocked(&p.sweep, min(sweepGap, p.linger), func() {
			p.sweeping = false
			p.sweepLocked()
			p.directory.publish()
		})
	}
}

// Pick returns a random peer that holds something and passes its probes; for the
// empty string, any such peer. If no holder passes, it returns one that is listed,
// since a request that is tried may work. ok is false if there is none. It takes no lock.
func (p *Peers) Pick(what string) (addr string, ok bool) {
	holders := p.directory.holders(what)
	// Drawing is quick while most pass. One that is drawn is in demand, even if it is out.
	for range min(len(holders), 4) {
		drawn := holders[rand.N(len(holders))].target
		drawn.demand.Add(1)
		if drawn.inUse.Load() {
			return drawn.addr, true
		}
	}
	chosen := randomPeer(holders, func(h *peer) bool { return h.target.inUse.Load() })
	if chosen == nil {
		chosen = randomPeer(holders, func(h *peer) bool { return !h.lingers.Load() })
	}
	if chosen == nil {
		return "", false
	}
	chosen.target.demand.Add(1)
	return chosen.target.addr, true
}

// randomPeer returns one of the peers that qualify, each with the same chance, or nil.
func randomPeer(peers []*peer, qualifies func(*peer) bool) (chosen *peer) {
	seen := 0
	for _, candidate := range peers {
		if !qualifies(candidate) {
			continue
		}
		seen++
		if rand.N(seen) == 0 {
			chosen = candidate
		}
	}
	return chosen
}

// Check makes the peers a health.Checker. It only ever warns, of a malformed address
// or that no peer passes: replicas that waited for one another could never start.
func (p *Peers) Check(ctx context.Context) error {
	p.set.mu.Lock()
	malformed := p.malformed
	p.set.mu.Unlock()
	if malformed != "" {
		err := fmt.Errorf("the peer %s is left out: it is not host:port", malformed)
		return health.Degraded(health.WithReason(err, "malformed address"))
	}
	return health.Excused(p.set.Check(ctx))
}

// Close ends the probes. Pick goes on by what they last showed.
func (p *Peers) Close() {
	p.set.mu.Lock()
	defer p.set.mu.Unlock()
	p.sweep.stopLocked()
	p.set.closeLocked()
}
