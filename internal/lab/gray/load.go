package gray

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// A request is lost if it fails or takes clientTimeout. If not, it is slow if it takes slowLimit.
	clientTimeout = 2 * time.Second
	slowLimit     = 10 * handlerTime

	// lateLimit is how long after its time a request may be sent before the load counts as behind.
	lateLimit = 50 * time.Millisecond

	// goneAfter is how long a replica must answer nobody for its clients to count as gone.
	// Each client sends several requests in that time.
	goneAfter = 3 * time.Second
)

// A Tally counts requests.
type Tally struct {
	Sent int `json:"sent"`
	Lost int `json:"lost"`
	Slow int `json:"slow"`
	Late int `json:"late"` // The load generator was behind when it sent these.

	// Causes counts the lost requests by their error.
	Causes map[string]int `json:"-"`
}

// LostShare is between 0 and 1.
func (t Tally) LostShare() float64 { return float64(t.Lost) / float64(t.Sent) }

// SlowShare is between 0 and 1, and includes no lost request.
func (t Tally) SlowShare() float64 { return float64(t.Slow) / float64(t.Sent) }

// A request is one that has been sent.
type request struct {
	due        time.Time
	late, took time.Duration // Both count from due.
	replica    string
	err        error
}

// sendLoad sends requests at a steady rate, from each caller in turn, whether or not the earlier
// ones have been answered. The requests are complete when inFlight is done.
func sendLoad(ctx context.Context, callers []caller, rate int, length time.Duration, inFlight *sync.WaitGroup) []request {
	requests := make([]request, int(length.Seconds()*float64(rate)))
	began := time.Now()
	for i := range requests {
		r := &requests[i]
		r.due = began.Add(time.Duration(i+1) * time.Second / time.Duration(rate))
		if !sleep(ctx, time.Until(r.due)) {
			return requests[:i]
		}
		inFlight.Go(func() {
			r.late = time.Since(r.due)
			ctx, cancel := context.WithTimeout(ctx, clientTimeout)
			defer cancel()
			route := []string{ordersRoute, catalogRoute}[rand.N(2)]
			r.replica, r.err = callers[i%len(callers)](ctx, route)
			r.took = time.Since(r.due)
		})
	}
	return requests
}

func tally(requests []request) Tally {
	t := Tally{Sent: len(requests), Causes: map[string]int{}}
	for _, r := range requests {
		if r.err != nil {
			t.Lost++
			t.Causes[r.err.Error()]++
		} else if r.took >= slowLimit {
			t.Slow++
		}
		if r.late >= lateLimit {
			t.Late++
		}
	}
	return t
}

// lastServed returns when a replica got its last request before it first went without any.
// It reports false if it never did.
func lastServed(requests []request, replica string) (_ time.Time, hasEnded bool) {
	last := requests[0].due
	for _, r := range requests {
		if r.due.Sub(last) >= goneAfter {
			return last, true
		}
		if r.replica == replica {
			last = r.due
		}
	}
	return last, false
}
