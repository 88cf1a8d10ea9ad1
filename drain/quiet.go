package drain

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// traffic tells when requests have stopped arriving. It is safe for concurrent
// use, and the zero value works.
//
// Whether a request is a probe may be known only once it has reached its
// handler. Until then it is an open visit, which neither restarts the quiet
// period nor lets it end.
type traffic struct {
	mu   sync.Mutex
	last time.Time // the latest arrival of a request that is no probe
	open map[*visit]struct{}
}

type visit struct {
	arrived time.Time
	settled chan struct{}
}

func (t *traffic) arrive() *visit {
	v := &visit{time.Now(), make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[*visit]struct{}{}
	}
	t.open[v] = struct{}{}
	return v
}

// settle says what a visit was. Only the first word counts.
func (t *traffic) settle(v *visit, probe bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.open[v]; !ok {
		return
	}
	delete(t.open, v)
	close(v.settled)
	if !probe && v.arrived.After(t.last) {
		t.last = v.arrived
	}
}

func (t *traffic) touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = time.Now()
}

func (t *traffic) look() (last time.Time, open []*visit) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.last, slices.Collect(maps.Keys(t.open))
}

// awaitQuiet waits for a quiet period that begins no sooner than from. It gives
// up at limit, and reports whether there was one.
func (t *traffic) awaitQuiet(from time.Time, quiet time.Duration, limit time.Time) bool {
	until := func(end time.Time) time.Duration { return min(time.Until(end), time.Until(limit)) }
	for {
		end := from.Add(quiet)
		time.Sleep(until(end))
		if end.After(limit) {
			return false
		}
		_, open := t.look()
		for _, v := range open {
			select {
			case <-v.settled:
			case <-time.After(until(v.arrived.Add(quiet))):
				t.settle(v, false)
			}
		}
		last, _ := t.look()
		if !last.After(from) {
			return true
		}
		from = last
	}
}
