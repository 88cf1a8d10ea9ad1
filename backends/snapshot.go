package backends

import (
	"iter"
	"slices"
	"time"
)

// A Snapshot is the addresses that may get traffic at one moment, in no
// particular order. It never changes.
type Snapshot struct {
	addrs   []string
	changed chan struct{}
}

// Snapshot returns the present addresses. It takes no lock and allocates
// nothing, so call it for each request.
func (s *Set) Snapshot() *Snapshot { return s.current.Load() }

// Len returns the number of addresses.
func (s *Snapshot) Len() int { return len(s.addrs) }

// At returns address i, from 0 to Len()-1.
func (s *Snapshot) At(i int) string { return s.addrs[i] }

// All yields the addresses.
func (s *Snapshot) All() iter.Seq[string] { return slices.Values(s.addrs) }

// Changed returns a channel that is closed once the set has a newer snapshot.
func (s *Snapshot) Changed() <-chan struct{} { return s.changed }

func (s *Set) publishLocked(addrs []string) {
	old := s.current.Swap(&Snapshot{addrs: addrs, changed: make(chan struct{})})
	close(old.changed)
}

// Taking an address out copies the snapshot. In a large one that waits a moment, so
// that when many fail together it is copied once.
const (
	largeSnapshot = 256
	publishDelay  = 5 * time.Microsecond // for each address
)

// setInUseLocked puts one target into the snapshot, or takes it out.
func (s *Set) setInUseLocked(t *target, inUse bool) {
	if t.inUse.Swap(inUse) == inUse {
		return
	}
	old := s.Snapshot().addrs
	switch {
	case s.pending.timer != nil:
	// A new snapshot is on its way, and will show this change too.
	case inUse:
		// Snapshots may share an array: none reads past its own length.
		s.publishLocked(append(old, t.addr))
	case len(old) > largeSnapshot:
		s.setAlarmLocked(&s.pending, time.Duration(len(old))*publishDelay, func() {
			s.republishLocked()
			s.steerLocked()
		})
	default:
		i := slices.Index(old, t.addr)
		s.publishLocked(slices.Concat(old[:i], old[i+1:]))
	}
}

// republishLocked makes a new snapshot if the addresses in use are not the old ones.
func (s *Set) republishLocked() {
	s.pending.stopLocked()
	targets := s.pods
	if s.route == viaService {
		targets = map[string]*target{s.cfg.Service: s.service}
	}
	old := s.Snapshot().addrs
	addrs := make([]string, 0, len(targets))
	for addr, t := range targets {
		if t != nil && t.inUse.Load() {
			addrs = append(addrs, addr)
		}
	}
	gone := func(addr string) bool {
		t := targets[addr]
		return t == nil || !t.inUse.Load()
	}
	if len(addrs) != len(old) || slices.ContainsFunc(old, gone) {
		s.publishLocked(addrs)
	}
}
