package backends

import (
	"sync"
	"sync/atomic"
	"time"
)

// A peer is an address with what it holds. When that changes, a new peer replaces it.
// The set's lock guards the fields that change and are not atomic.
type peer struct {
	target *target
	holds  []string

	lingers    atomic.Bool // it is no longer listed
	unlistedAt time.Time
	listedIn   uint64 // the last list that had it
	removed    bool
}

// anything is what every peer holds.
const anything = ""

// A directory finds the peers that hold something. Reading it takes no lock. Changes need
// the set's lock, and show once they are published. They touch only the lists that they concern.
type directory struct {
	lists   sync.Map           // from what is held to a []*peer, which never changes
	pending map[string][]*peer // has a key for each list to write anew, with the peers to add to it
}

func (d *directory) holders(what string) []*peer {
	list, _ := d.lists.Load(what)
	holders, _ := list.([]*peer)
	return holders
}

func (d *directory) add(p *peer) {
	d.touch(anything, p)
	for _, what := range p.holds {
		d.touch(what, p)
	}
}

func (d *directory) remove(p *peer) {
	p.removed = true
	d.touch(anything)
	for _, what := range p.holds {
		d.touch(what)
	}
}

// touch notes that a list is to be written anew.
func (d *directory) touch(what string, added ...*peer) {
	if d.pending == nil {
		d.pending = map[string][]*peer{}
	}
	d.pending[what] = append(d.pending[what], added...)
}

func (d *directory) publish() {
	for what, added := range d.pending {
		old := d.holders(what)
		holders := make([]*peer, 0, len(old)+len(added))
		for _, p := range old {
			if !p.removed {
				holders = append(holders, p)
			}
		}
		holders = append(holders, added...)
		if len(holders) == 0 {
			d.lists.Delete(what)
		} else {
			d.lists.Store(what, holders)
		}
	}
	d.pending = nil
}
