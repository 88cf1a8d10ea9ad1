package traffic

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/compare"
)

// This file counts outcomes as they happen, and hands them over once a second. Its memory is
// bounded, whatever strangers send.

// A class says how a request has ended, or how far it has come.
type class uint8

const (
	worked class = iota
	workedUntimed
	failed
	gaveUp
	refused
	stillWaiting
	uncounted
)

// An outcome is all that is kept of a request, beside its route.
type outcome struct {
	code   string // It names a failure or a refusal that has no HTTP status.
	status uint16
	client clientID
	class  class
	bucket uint8 // This is that of its time to the answer, if it has worked.
}

// A clientID is a hash of a client's IP address. Zero stands for an unknown client, or for several.
type clientID uint16

// A routeName is the name of a route, with guessedMark before it if it is only the shape of a path.
type routeName string

const guessedMark = "\x00"

const (
	// recordedRoute stands for the outcomes that are given to Record.
	recordedRoute = "(recorded)"

	// These limit what one stripe holds between two samples. Beyond them, requests are counted
	// without their route, or without their client.
	maxStripeRoutes   = 128
	maxStripeOutcomes = 512
)

// A meter is spread over stripes, so that processors seldom wait for one another.
type meter struct {
	epoch     time.Time
	hangAfter time.Duration
	stripes   []stripe
	nearby    sync.Pool

	// isWarm says that the replica is too old to be warming up, so that no trend is kept.
	isWarm atomic.Bool
}

type stripe struct {
	recorded struct{ worked, failed, panicked atomic.Int64 }

	mu       sync.Mutex // It also protects the requests that are in this stripe.
	running  *Request   // This is the first of a list.
	counts   map[routeName]map[outcome]int64
	outcomes int // This many keys are in the inner maps.
	times    moments

	_ [64]byte // This keeps two stripes out of one cache line.
}

func newMeter(hangAfter time.Duration) *meter {
	m := &meter{epoch: time.Now(), hangAfter: hangAfter, stripes: make([]stripe, min(2*runtime.GOMAXPROCS(0), 32))}
	var handedOut atomic.Uint32
	m.nearby.New = func() any { return &m.stripes[int(handedOut.Add(1)%uint32(len(m.stripes)))] }
	return m
}

// now reads only the monotonic clock, which is the cheaper one.
func (m *meter) now() time.Duration { return time.Since(m.epoch) }

// anyStripe returns the one that this processor has used last, as a rule. A pool keeps one item for
// each processor, and it does no harm that a stripe is used while it is in there.
func (m *meter) anyStripe() *stripe {
	s := m.nearby.Get().(*stripe)
	m.nearby.Put(s)
	return s
}

// countLocked counts one request. The route's name is copied only if it is new.
func (s *stripe) countLocked(route []byte, o outcome) {
	counts := s.counts[routeName(route)]
	if counts == nil {
		counts = s.addRouteLocked(route)
	}
	if s.outcomes >= maxStripeOutcomes {
		o.client = 0
	}
	before := len(counts)
	counts[o]++
	s.outcomes += len(counts) - before
}

// noteTimeLocked adds a request to the trend. A client that has given up counts as a long wait.
func (s *stripe) noteTimeLocked(c class, waited time.Duration) {
	switch c {
	case worked:
		s.times.note(waited)
	case gaveUp:
		s.times.note(10 * time.Second)
	}
}

func (s *stripe) addRouteLocked(route []byte) map[outcome]int64 {
	if s.counts == nil {
		s.counts = map[routeName]map[outcome]int64{}
	}
	name := routeName(compare.Other)
	if len(s.counts) < maxStripeRoutes {
		name = routeName(route)
	}
	if s.counts[name] == nil {
		s.counts[name] = map[outcome]int64{}
	}
	return s.counts[name]
}

// A tally is the number of requests on one route that have had one outcome.
type tally struct {
	route routeName
	outcome
	n int64

	// running takes the place of n for requests that had not ended when they were counted. Each
	// takes itself out of it when it ends, and is then counted anew.
	running *atomic.Int64
}

func (t *tally) count() int64 {
	if t.running != nil {
		return t.running.Load()
	}
	return t.n
}

// A sample is what has been counted since the one before it.
type sample struct {
	tallies []tally
	times   moments
	overdue []*Request // These have just become so.
}

func (m *meter) take() (taken sample) {
	var b tallyBuilder
	now := m.now()
	for i := range m.stripes {
		s := &m.stripes[i]
		b.add(recordedRoute, outcome{class: workedUntimed}, takeCount(&s.recorded.worked))
		b.add(recordedRoute, outcome{class: failed, code: codeError}, takeCount(&s.recorded.failed))
		b.add(recordedRoute, outcome{class: failed, code: codePanic}, takeCount(&s.recorded.panicked))

		s.mu.Lock()
		counts := s.counts
		taken.times.add(s.times)
		s.counts, s.outcomes, s.times = nil, 0, moments{}
		for r := s.running; r != nil; {
			next := r.next
			if o, isLong := r.interimOutcomeLocked(now, m.hangAfter); isLong {
				r.unlinkLocked()
				r.interim = b.addRunning(routeName(r.route.appendTo(nil, "")), o)
				if o.class == stillWaiting && len(taken.overdue) < maxOverdue {
					taken.overdue = append(taken.overdue, r)
				}
			}
			r = next
		}
		s.mu.Unlock()

		for route, outcomes := range counts {
			for o, n := range outcomes {
				b.add(route, o, n)
			}
		}
	}
	taken.tallies = b.compact()
	return taken
}

func takeCount(n *atomic.Int64) int64 {
	if n.Load() == 0 {
		return 0
	}
	return n.Swap(0)
}

// maxTallies is the most that one sample keeps of finished requests, and of running ones, before
// it folds the smaller ones together.
const maxTallies = 256

type tallyKey struct {
	route routeName
	outcome
}

// A tallyBuilder adds up the stripes. The zero value works.
type tallyBuilder struct {
	finished map[tallyKey]int64
	running  map[tallyKey]*atomic.Int64
}

func (b *tallyBuilder) add(route routeName, o outcome, n int64) {
	if n == 0 {
		return
	}
	if b.finished == nil {
		b.finished = map[tallyKey]int64{}
	}
	b.finished[tallyKey{route, o}] += n
}

func (b *tallyBuilder) addRunning(route routeName, o outcome) *atomic.Int64 {
	key := tallyKey{route, o}
	if b.running[key] == nil && len(b.running) >= maxTallies {
		key.route, key.client = compare.Other, 0
	}
	if b.running == nil {
		b.running = map[tallyKey]*atomic.Int64{}
	}
	if b.running[key] == nil {
		b.running[key] = new(atomic.Int64)
	}
	b.running[key].Add(1)
	return b.running[key]
}

// compact returns the tallies. If there are too many, the smaller ones lose first their
// client, then the end of their path, and then their route.
func (b *tallyBuilder) compact() []tally {
	tallies := b.sorted()
	for _, fold := range []func(*tally){
		func(t *tally) { t.client = 0 },
		func(t *tally) { t.route = t.route.coarser() },
		func(t *tally) { t.route, t.code = compare.Other, "" },
	} {
		if len(tallies) <= maxTallies {
			break
		}
		var folded tallyBuilder
		for i, t := range tallies {
			if i >= maxTallies/2 {
				fold(&t)
			}
			folded.add(t.route, t.outcome, t.n)
		}
		tallies = folded.sorted()
	}
	for key, running := range b.running {
		tallies = append(tallies, tally{route: key.route, outcome: key.outcome, running: running})
	}
	return slices.Clip(tallies)
}

// sorted returns the tallies of finished requests, the largest first.
func (b *tallyBuilder) sorted() []tally {
	tallies := make([]tally, 0, len(b.finished)+len(b.running))
	for key, n := range b.finished {
		tallies = append(tallies, tally{route: key.route, outcome: key.outcome, n: n})
	}
	slices.SortFunc(tallies, func(x, y tally) int { return int(y.n - x.n) })
	return tallies
}
