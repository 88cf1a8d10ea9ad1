package drain

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/probemark"
)

// arrivals tells when requests have stopped arriving, and how long they take. It is
// safe for concurrent use.
type arrivals struct {
	cfg     Config
	decided chan struct{} // It is signalled when a visit turns out to be a probe.

	// slowest is the longest of the recent requests that a drain could wait for.
	slowest atomic.Pointer[slowRequest]

	mu      sync.Mutex
	last    time.Time           // This is the latest arrival of a visit that has ended.
	running map[*visit]struct{} // Those that are known to be probes are left out.
	clients map[string]bool     // These addresses have made a gRPC call during the drain.
}

func newArrivals(cfg Config) *arrivals {
	return &arrivals{
		cfg:     cfg,
		decided: make(chan struct{}, 1),
		running: map[*visit]struct{}{},
		clients: map[string]bool{},
	}
}

type slowRequest struct {
	took  time.Duration
	ended time.Time
}

// isRecent reports whether there is such a request, and it is still worth remembering.
func (s *slowRequest) isRecent() bool { return s != nil && time.Since(s.ended) < 2*time.Minute }

// noteDuration is called at the end of a request, in a drain or before it.
func (a *arrivals) noteDuration(arrived time.Time) {
	took := time.Since(arrived)
	if took < a.cfg.Timeout/10 || !a.canFinish(took) {
		return
	}
	this := &slowRequest{took: took, ended: arrived.Add(took)}
	for {
		old := a.slowest.Load()
		if old.isRecent() && old.took > took {
			return
		}
		if a.slowest.CompareAndSwap(old, this) {
			return
		}
	}
}

// canFinish reports whether any wait leaves a request of that length its time.
func (a *arrivals) canFinish(took time.Duration) bool { return took <= a.cfg.Timeout-a.cfg.Delay }

// A visit is a request that arrived during the drain. It may yet turn out to be a
// probe, by reaching one of the library's handlers.
type visit struct {
	ear      probemark.Ear
	arrivals *arrivals
	arrived  time.Time
	endless  bool
}

func (a *arrivals) arrive(endless bool) *visit {
	v := &visit{arrivals: a, arrived: time.Now(), endless: endless}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.running[v] = struct{}{}
	return v
}

// Probed forgets the visit.
func (v *visit) Probed() {
	a := v.arrivals
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.running, v)
	signal(a.decided)
}

func (v *visit) leave() {
	a := v.arrivals
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, counts := a.running[v]; counts && v.arrived.After(a.last) {
		a.last = v.arrived
	}
	delete(a.running, v)
}

func (a *arrivals) touch() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.last = time.Now()
}

func (a *arrivals) isNewClient(addr string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	seen := a.clients[addr]
	a.clients[addr] = true
	return !seen
}

// An activity is what the requests show at one moment.
type activity struct {
	// lastArrival is that of the latest request which is known to be no probe.
	lastArrival time.Time

	// undecided says that some visit may yet turn out to be a probe. It has Quiet to do so.
	undecided bool

	// needed is how much time to leave for a request that arrives now.
	needed time.Duration
}

// activityUntil returns what the requests show now. Visits that arrive after end never count as undecided.
func (a *arrivals) activityUntil(end time.Time) activity {
	var longest time.Duration
	if slowest := a.slowest.Load(); slowest.isRecent() {
		longest = slowest.took
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	seen := activity{lastArrival: a.last}
	for v := range a.running {
		age := time.Since(v.arrived)
		mayBeProbe := age < a.cfg.Quiet
		if mayBeProbe && !v.arrived.After(end) {
			seen.undecided = true
		}
		if !mayBeProbe && v.arrived.After(seen.lastArrival) {
			seen.lastArrival = v.arrived
		}
		if !v.endless && a.canFinish(age) {
			longest = max(longest, age)
		}
	}
	seen.needed = longest + longest/4
	return seen
}

// awaitQuiet waits for Delay and a quiet period, and reports whether there was one. It
// gives up when the time that is left is what requests need.
func (a *arrivals) awaitQuiet(began time.Time) bool {
	quietSince := began.Add(a.cfg.Delay)
	time.Sleep(time.Until(quietSince))
	for {
		seen := a.activityUntil(quietSince.Add(a.cfg.Quiet))
		if seen.lastArrival.After(quietSince) {
			quietSince = seen.lastArrival
		}
		untilQuiet := time.Until(quietSince.Add(a.cfg.Quiet))
		untilGivingUp := min(a.cfg.longestWait(), a.cfg.Timeout-seen.needed) - time.Since(began)
		if untilQuiet <= 0 && !seen.undecided {
			return true
		}
		if untilGivingUp <= 0 {
			return false
		}

		// Look again soon in any case, since running requests grow older.
		pause := min(untilGivingUp, a.cfg.moment()/5)
		if untilQuiet > 0 {
			time.Sleep(min(pause, untilQuiet))
			continue
		}
		select {
		case <-a.decided:
		case <-time.After(pause):
		}
	}
}

// signal never blocks: one signal that waits is enough.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
