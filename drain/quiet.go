package drain

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/probemark"
)

// traffic tells when requests have stopped arriving, and how long they take. It is
// safe for concurrent use.
type traffic struct {
	cfg     *Config
	decided chan struct{}        // signals that a visit has turned out to be a probe
	slowest atomic.Pointer[slow] // of the recent requests that a drain could wait for

	mu      sync.Mutex
	last    time.Time           // the latest arrival of a finished visit
	running map[*visit]struct{} // those known to be probes are left out
	clients map[string]bool
}

type slow struct {
	took  time.Duration
	ended time.Time
}

// recent is how long a slow request is remembered.
const recent = 2 * time.Minute

// ran notes the end of a request, in a drain or before it.
func (t *traffic) ran(arrived time.Time) {
	took := time.Since(arrived)
	if took < t.cfg.Timeout/10 || !t.canFinish(took) {
		return
	}
	for next := (&slow{took, arrived.Add(took)}); ; {
		old := t.slowest.Load()
		if old != nil && old.took > took && time.Since(old.ended) < recent || t.slowest.CompareAndSwap(old, next) {
			return
		}
	}
}

// canFinish reports whether any wait leaves a request of that length its time.
func (t *traffic) canFinish(took time.Duration) bool { return took <= t.cfg.Timeout-t.cfg.Delay }

// A visit is a request that arrived during the drain. It may yet turn out to be a
// probe, by reaching one of the library's handlers.
type visit struct {
	ear     probemark.Ear
	traffic *traffic
	arrived time.Time
	endless bool
}

func (t *traffic) arrive(endless bool) *visit {
	v := &visit{traffic: t, arrived: time.Now(), endless: endless}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running[v] = struct{}{}
	return v
}

// Probed forgets the visit.
func (v *visit) Probed() {
	v.traffic.mu.Lock()
	defer v.traffic.mu.Unlock()
	delete(v.traffic.running, v)
	signal(v.traffic.decided)
}

func (v *visit) leave() {
	t := v.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.running[v]; ok && v.arrived.After(t.last) {
		t.last = v.arrived
	}
	delete(t.running, v)
}

func (t *traffic) touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
}

func (t *traffic) isNewClient(addr string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	seen := t.clients[addr]
	t.clients[addr] = true
	return !seen
}

// look returns the latest arrival that counts. undecided says that some visit up to
// then may yet be a probe: it has Quiet to show that. need is how long a request may take.
func (t *traffic) look(before time.Time) (last time.Time, undecided bool, need time.Duration) {
	if s := t.slowest.Load(); s != nil && time.Since(s.ended) < recent {
		need = s.took
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	last = t.last
	for v := range t.running {
		age := time.Since(v.arrived)
		if age < t.cfg.Quiet {
			undecided = undecided || !v.arrived.After(before)
		} else if v.arrived.After(last) {
			last = v.arrived
		}
		if !v.endless && t.canFinish(age) {
			need = max(need, age)
		}
	}
	return last, undecided, need + need/4
}

// awaitQuiet waits for Delay and a quiet period, and reports whether there was one. It
// gives up when the time that is left is what requests need.
func (t *traffic) awaitQuiet(began time.Time) bool {
	from := began.Add(t.cfg.Delay)
	time.Sleep(time.Until(from))
	for {
		last, undecided, need := t.look(from.Add(t.cfg.Quiet))
		if last.After(from) {
			from = last
		}
		pause, left := time.Until(from.Add(t.cfg.Quiet)), min(t.cfg.longestWait(), t.cfg.Timeout-need)-time.Since(began)
		var decided <-chan struct{}
		switch {
		case pause <= 0 && !undecided:
			return true
		case left <= 0:
			return false
		case pause <= 0:
			pause, decided = left, t.decided
		}
		select {
		case <-decided:
		case <-time.After(min(pause, left, t.cfg.moment()/5)): // running requests grow older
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
