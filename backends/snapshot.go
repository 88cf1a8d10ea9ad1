package backends

import (
	"iter"
	"slices"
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

func (s *Set) publish(addrs []string) {
	close(s.current.Swap(&Snapshot{addrs, make(chan struct{})}).changed)
}

// republish makes a new snapshot if the admitted addresses are not the old ones.
func (s *Set) republish() {
	admitted := s.pods
	if s.viaService {
		admitted = map[string]*target{s.cfg.Service: s.service}
	}
	var addrs []string
	for addr, t := range admitted {
		if t != nil && t.admitted {
			addrs = append(addrs, addr)
		}
	}
	old := s.Snapshot().addrs
	gone := func(addr string) bool { return admitted[addr] == nil || !admitted[addr].admitted }
	if len(addrs) != len(old) || slices.ContainsFunc(old, gone) {
		s.publish(addrs)
	}
}
