package traffic

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/health/health/internal/compare"
)

// This file keeps the recent outcomes, and makes summaries of them. It reads no clock.

const (
	// The history reaches back for historySpan, and further until it has historyRequests, but never
	// further than historyLimit.
	historySpan     = time.Minute
	historyRequests = 200
	historyLimit    = 15 * time.Minute

	// recentSpan is how far a replica looks back to say how it is doing.
	recentSpan = 30 * time.Second

	// A window joins the replica's usual times once it is usualAfter old. Those are renewed
	// every usualLife, but stand still for up to usualHold while the replica is slower than usual.
	usualAfter = 10 * time.Second
	usualLife  = 5 * time.Minute
	usualHold  = 30 * time.Minute

	// mightBeSlow is the least time that any comparison takes for slow.
	mightBeSlow = 100 * time.Millisecond
)

// A window is the outcomes of about a second.
type window struct {
	from, to time.Time
	tallies  []tally
	marks
}

// marks are a few counts that tell cheaply whether a stretch of time is worth a closer look.
type marks struct {
	requests int64 // This includes the refused ones.
	refused  int64
	lost     int64 // These have failed, or were given up.
	longish  int64 // These have taken mightBeSlow or more, or are still waiting.
}

func (m *marks) add(other marks) {
	m.requests += other.requests
	m.refused += other.refused
	m.lost += other.lost
	m.longish += other.longish
}

func marksOf(tallies []tally) (m marks) {
	longish := uint8(compare.Bucket(mightBeSlow))
	for i := range tallies {
		t := &tallies[i]
		n := t.count()
		m.requests += n
		switch {
		case t.class == refused:
			m.refused += n
		case t.class == failed || t.class == gaveUp:
			m.lost += n
		case t.class == stillWaiting || t.bucket >= longish:
			m.longish += n
		}
	}
	return m
}

// A history holds the windows that have any outcomes, oldest first.
type history struct {
	hangAfter time.Duration
	windows   []window
	sampled   time.Time

	firstServed time.Time // It is zero until the first outcome.
	served      int64
	trend       trend

	// usual is this replica's own past. It is made of two halves, so that the older can be dropped.
	usual, usualNewer compare.Summary
	usualUntil        time.Time // The windows up to then are in it, or have been left out.
	usualRenewed      time.Time
}

func (h *history) add(tallies []tally, now time.Time) {
	if len(tallies) > 0 {
		w := window{from: h.sampled, to: now, tallies: tallies, marks: marksOf(tallies)}
		h.windows = append(h.windows, w)
		h.served += w.requests
		h.firstServed = cmp.Or(h.firstServed, w.from)
	}
	h.sampled = now

	var kept int64
	for i := len(h.windows) - 1; i >= 0; i-- {
		age := now.Sub(h.windows[i].to)
		if age > historyLimit || age > historySpan && kept >= historyRequests {
			h.windows = slices.Delete(h.windows, 0, i+1)
			return
		}
		kept += h.windows[i].requests
	}
}

// learnUsual adds the windows that are old enough to the replica's own past. While the replica
// is slower than usual they are left out, or an overload would soon look normal.
func (h *history) learnUsual(slowerThanUsual bool) {
	until := h.sampled.Add(-usualAfter)
	if until.Sub(h.usualUntil) < usualAfter/2 {
		return
	}
	fresh := slices.DeleteFunc(slices.Clone(h.since(h.usualUntil.Add(-time.Second))), func(w window) bool {
		return !w.to.After(h.usualUntil) || w.to.After(until)
	})
	h.usualUntil = until
	if len(fresh) == 0 || slowerThanUsual && until.Sub(h.usualRenewed) < usualHold {
		return
	}
	finished := h.summarize(fresh, func(t *tally) bool { return t.running == nil })
	if until.Sub(h.usualRenewed) >= usualLife {
		h.usual, h.usualNewer, h.usualRenewed = h.usualNewer, compare.Summary{}, until
	}
	h.usual = compare.Merge(h.usual, finished)
	h.usualNewer = compare.Merge(h.usualNewer, finished)
}

// since returns the windows that began no earlier than t.
func (h *history) since(t time.Time) []window {
	first, _ := slices.BinarySearchFunc(h.windows, t, func(w window, t time.Time) int { return w.from.Compare(t) })
	return h.windows[first:]
}

// latest returns the newest windows that hold that many requests, or all if they hold fewer.
func (h *history) latest(requests int64) []window {
	first := len(h.windows)
	for ; first > 0 && requests > 0; first-- {
		requests -= h.windows[first-1].requests
	}
	return h.windows[first:]
}

// atLeast returns the windows of the last span, or more if those hold fewer requests than that.
func (h *history) atLeast(span time.Duration, requests int64) []window {
	byTime, byCount := h.since(h.sampled.Add(-span)), h.latest(requests)
	if len(byCount) > len(byTime) {
		return byCount
	}
	return byTime
}

func marksIn(windows []window) (sum marks) {
	for i := range windows {
		sum.add(windows[i].marks)
	}
	return sum
}

func (h *history) summary(windows []window) compare.Summary { return h.summarize(windows, nil) }

// summarize adds up the tallies that keep, which may be nil, allows.
func (h *history) summarize(windows []window, keep func(*tally) bool) compare.Summary {
	type codeKey struct {
		route *compare.Route
		outcome
	}
	var b compare.Builder
	var codes map[codeKey]int64
	for _, w := range windows {
		for i := range w.tallies {
			t := &w.tallies[i]
			n := t.count()
			if n == 0 || keep != nil && !keep(t) {
				continue
			}
			route := b.Route(t.route.split())
			switch t.class {
			case worked:
				route.AddTimes(int(t.bucket), n)
			case workedUntimed:
				route.Untimed += n
			case gaveUp:
				route.GaveUp += n
			case stillWaiting:
				route.AddTimes(compare.Bucket(h.hangAfter+h.sampled.Sub(w.to)), n)
				route.Waiting += n
			case failed, refused:
				if codes == nil {
					codes = map[codeKey]int64{}
				}
				codes[codeKey{route, outcome{class: t.class, code: t.code, status: t.status}}] += n
			}
		}
	}

	// Adding the commonest code first makes it the one that the route keeps.
	for _, key := range slices.SortedFunc(maps.Keys(codes), func(a, b codeKey) int { return cmp.Compare(codes[b], codes[a]) }) {
		code := key.code[:min(len(key.code), compare.MaxName)]
		if key.status != 0 {
			code = "status " + strconv.Itoa(int(key.status))
		}
		if key.class == failed {
			key.route.Add(compare.Route{Failed: codes[key], FailedWith: code})
		} else {
			key.route.Add(compare.Route{Refused: codes[key], RefusedWith: code})
		}
	}
	return b.Summary()
}

// clientsIn returns the known clients, with the one first that has the most requests in any trouble.
func clientsIn(windows []window) []clientID {
	troubled := map[clientID]int64{}
	for _, w := range windows {
		for i := range w.tallies {
			if client := w.tallies[i].client; client != 0 {
				m := marksOf(w.tallies[i : i+1])
				troubled[client] += m.lost + m.longish + m.refused
			}
		}
	}
	return slices.SortedFunc(maps.Keys(troubled), func(a, b clientID) int {
		return cmp.Or(cmp.Compare(troubled[b], troubled[a]), cmp.Compare(a, b))
	})
}

// age returns for how long the replica has been serving.
func (h *history) age() time.Duration {
	if h.firstServed.IsZero() {
		return 0
	}
	return h.sampled.Sub(h.firstServed)
}
