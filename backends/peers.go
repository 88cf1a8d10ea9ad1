package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// PeersConfig configures [Peers]. The zero value works.
type PeersConfig struct {
	// Probe, Interval and Concurrency are as in [Config]. For gRPC, use the Probe
	// method of a grpchealth.Pool.
	Probe       func(ctx context.Context, addr string) error
	Interval    time.Duration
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
type Peers struct {
	set     *Set
	linger  time.Duration
	current atomic.Pointer[directory]

	mu    sync.Mutex
	known map[string]peer
	sweep *time.Timer // set while some peer lingers
}

type peer struct {
	holds    []string
	unlisted time.Time // zero while it is listed
}

// A directory is the peers at one moment. It never changes.
type directory struct {
	holders   map[string][]string // by what they hold, the lingering ones included
	listed    map[string][]string // likewise, without them
	malformed string              // an address that was left out, quoted
}

const sweepGap = time.Second

// NewPeers returns peers that have yet to be given to [Peers.Follow].
func NewPeers(cfg PeersConfig) (*Peers, error) {
	set, err := New(Config{Probe: cfg.Probe, Interval: cfg.Interval, Timeout: cmp.Or(cfg.Timeout, time.Second), Concurrency: cfg.Concurrency})
	if err := errors.Join(err, validate.Wait("backends: PeersConfig.Linger", cfg.Linger)); err != nil {
		return nil, err
	}
	set.control = nil // there is nobody to overrule
	p := &Peers{set: set, linger: cmp.Or(cfg.Linger, time.Minute)}
	p.current.Store(new(directory))
	return p, nil
}

// Follow replaces the list: for each host:port, what it holds, such as the names of
// models. Its time is linear in the list, which it neither changes nor keeps.
//
// The list is written by others, so a malformed address spoils nothing: it is left
// out, and Check warns of it. After Close it returns [health.ErrClosed].
func (p *Peers) Follow(holdings map[string][]string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	next, malformed := make(map[string]peer, len(holdings)), ""
	for addr, holds := range holdings {
		if validAddr(addr) {
			next[addr] = peer{holds: slices.Clone(holds)}
		} else {
			malformed = max(malformed, safetext.Quote(addr))
		}
	}
	for addr, old := range p.known {
		if _, listed := next[addr]; !listed {
			next[addr] = peer{old.holds, cmp.Or(old.unlisted, time.Now())}
		}
	}
	p.known = next
	return p.publishLocked(malformed)
}

// publishLocked forgets the peers that linger no more, and has the rest probed.
func (p *Peers) publishLocked(malformed string) error {
	d := &directory{map[string][]string{}, map[string][]string{}, malformed}
	addrs, lingering := make([]string, 0, len(p.known)), false
	for addr, peer := range p.known {
		listed := peer.unlisted.IsZero()
		if !listed && (!p.set.isInUse(addr) || time.Since(peer.unlisted) >= p.linger) {
			delete(p.known, addr)
			continue
		}
		addrs, lingering = append(addrs, addr), lingering || !listed
		for _, what := range append(slices.Clip(peer.holds), anything) {
			if d.holders[what] = append(d.holders[what], addr); listed {
				d.listed[what] = append(d.listed[what], addr)
			}
		}
	}
	if err := p.set.Update(nil, addrs); err != nil {
		return err
	}
	p.current.Store(d)
	if lingering && p.sweep == nil {
		p.sweep = time.AfterFunc(min(sweepGap, p.linger), func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sweep = nil
			_ = p.publishLocked(p.current.Load().malformed) // fails only after Close
		})
	}
	return nil
}

// anything is what every peer holds.
const anything = ""

// Pick returns a random peer that holds something and passes its probes; for the
// empty string, any such peer. If no holder passes, it returns one that is listed,
// since a request that is tried may work. ok is false if there is none. It takes no lock.
func (p *Peers) Pick(what string) (addr string, ok bool) {
	d := p.current.Load()
	holders := d.holders[what]
	// Drawing is quick while most pass. After that, each that does has the same chance.
	for range min(len(holders), 4) {
		if addr := holders[rand.N(len(holders))]; p.set.isInUse(addr) {
			return addr, true
		}
	}
	passing := 0
	for _, holder := range holders {
		if p.set.isInUse(holder) {
			if passing++; rand.N(passing) == 0 {
				addr = holder
			}
		}
	}
	if listed := d.listed[what]; passing == 0 && len(listed) > 0 {
		addr = listed[rand.N(len(listed))]
	}
	return addr, addr != ""
}

// Check makes the peers a health.Checker. It only ever warns, of a malformed address
// or that no peer passes: replicas that waited for one another could never start.
func (p *Peers) Check(ctx context.Context) error {
	if bad := p.current.Load().malformed; bad != "" {
		return health.Degraded(health.WithReason(fmt.Errorf("the peer %s is left out: it is not host:port", bad), "malformed address"))
	}
	return health.Excused(p.set.Check(ctx))
}

// Close ends the probes. Pick goes on by what they last showed.
func (p *Peers) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.set.Close(); p.sweep != nil {
		p.sweep.Stop()
	}
}
