package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"slices"
	"time"

	"github.com/health/health/checkkit"
)

const (
	shortlistSize = 96              // peers remembered, however many there are
	lookupGap     = 5 * time.Second // between look-ups, while every peer answers
)

// A roster chooses whom to ask. Each replica ranks the addresses by a hash that
// is keyed for itself alone (rendezvous hashing), so its sample stays the same
// while peers come and go, and the fleet's questions spread evenly.
type roster struct {
	directory  *directory
	source     *source // of the shortlist
	key        maphash.Seed
	shortlist  []candidate // best rank first
	nextLookup time.Time
	err        error // of the last look-up
	rounds     uint64
	turns      int

	// slow holds the requests that have outlasted their round, by URL.
	slow map[string]*request

	listed                  int       // by the last good look-up
	firstLookup, lastLookup time.Time // that were good
}

type candidate struct {
	url    string
	rank   uint64
	missed uint64 // the last round in which it was of no use; zero if it is
	self   bool
}

func newRoster(d *directory) roster {
	return roster{slow: map[string]*request{}, directory: d, source: d.source.Load(), key: maphash.MakeSeed()}
}

// refresh updates the shortlist. If the look-up fails, the old one stays.
func (r *roster) refresh(ctx context.Context) {
	source := r.directory.source.Load()
	cannotChange := source.isFixed() && r.shortlist != nil
	if source == r.source && (cannotChange || time.Now().Before(r.nextLookup)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkkit.TimeLeft(ctx)/2)
	defer cancel()
	urls, err := r.directory.lookup(ctx, source.Lookup)
	if err != nil {
		r.err = fmt.Errorf("looking up peers: %w", err)
		return
	}
	fresh := shortlist(r.key, urls)
	for _, old := range r.shortlist {
		if i := indexOf(fresh, old.url); i >= 0 {
			fresh[i] = old
		}
	}
	r.shortlist = fresh
	r.err = nil
	r.listed = len(urls)
	r.lastLookup = time.Now()
	r.source = source
	r.firstLookup = cmp.Or(r.firstLookup, r.lastLookup)
	r.directory.remember(fresh)
	if len(r.sample(1)) > 0 {
		r.nextLookup = time.Now().Add(lookupGap)
	}
}

// hasNoList reports whether no look-up has ever worked, for a cause other than that the name does not exist.
func (r *roster) hasNoList() bool {
	var dnsErr *net.DNSError
	isAbsent := errors.As(r.err, &dnsErr) && dnsErr.IsNotFound
	return r.err != nil && r.firstLookup.IsZero() && !isAbsent
}

// cacheLife is how long a name server may go on giving a list.
const cacheLife = time.Minute

// mayBeOld reports whether the list may be from before this replica began. Once all
// caches have expired, one that lacks us does so by design; and a long one may have us
// where we have not asked.
func (r *roster) mayBeOld() bool {
	hasUs := slices.ContainsFunc(r.shortlist, func(c candidate) bool { return c.self })
	return !hasUs && !r.source.isFixed() && r.listed <= wideSample && r.lastLookup.Sub(r.firstLookup) < cacheLife
}

// shortlist returns the best-ranked names, without repeats.
func shortlist(key maphash.Seed, names []string) []candidate {
	best := make([]candidate, 0, min(len(names), shortlistSize)+1)
	for _, name := range names {
		rank := maphash.String(key, name)
		if len(best) == shortlistSize && rank > best[shortlistSize-1].rank {
			continue
		}
		i, repeat := slices.BinarySearchFunc(best, rank, func(c candidate, rank uint64) int {
			return cmp.Compare(c.rank, rank)
		})
		if !repeat {
			best = slices.Insert(best, i, candidate{url: name, rank: rank})
			best = best[:min(len(best), shortlistSize)]
		}
	}
	return best
}

func indexOf(list []candidate, url string) int {
	return slices.IndexFunc(list, func(c candidate) bool { return c.url == url })
}

// sample returns the best-ranked peers that have not let us down, and if those
// are too few, the ones that did so longest ago.
func (r *roster) sample(size int) []string {
	others := slices.DeleteFunc(slices.Clone(r.shortlist), func(c candidate) bool { return c.self })
	slices.SortStableFunc(others, func(a, b candidate) int { return cmp.Compare(a.missed, b.missed) })
	urls := make([]string, min(len(others), size))
	for i := range urls {
		urls[i] = others[i].url
	}
	return urls
}

// nextInTurn returns one of the first few peers, and another each time. It returns none if there is none.
func (r *roster) nextInTurn() []string {
	few := r.sample(firstSample)
	if len(few) == 0 {
		return few
	}
	r.turns++
	return []string{few[r.turns%len(few)]}
}

// learn notes who was of use.
func (r *roster) learn(answers []answer) {
	r.rounds++
	for _, a := range answers {
		c := &r.shortlist[indexOf(r.shortlist, a.url)]
		c.self = a.self
		c.missed = 0
		hasNothingToTell := !a.everPassed && !a.unable
		if a.err != nil || hasNothingToTell {
			c.missed = r.rounds
			r.nextLookup = time.Time{} // the list may be out of date
		}
	}
}
