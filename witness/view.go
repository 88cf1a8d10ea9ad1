package witness

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// This file gathers the view of the whole fleet, for whoever is on call.

const (
	maxViewed    = 1024
	viewAtOnce   = 256
	viewAskTime  = time.Second
	viewTime     = 4 * time.Second
	viewLifetime = 2 * time.Second // at least
)

// A view is the fleet at one moment. It never changes.
type view struct {
	Time     time.Time `json:"time"`
	Replicas []line    `json:"replicas"`
	LeftOut  int       `json:"leftOut"`        // listed, but not asked
	Note     string    `json:"note,omitempty"` // why the list may be old
}

type line struct {
	Address string `json:"address"`
	Self    bool   `json:"self,omitempty"`
	Able    bool   `json:"able"`
	Ready   bool   `json:"ready"`
	Error   string `json:"error,omitempty"` // why there is no answer
	state
}

// A viewer shares one sweep among all who ask, and keeps the requests to the pace of
// an outage. It saves up for two sweeps of the largest fleet.
type viewer struct {
	mu        sync.Mutex
	latest    *sweep    // It is nil before the first.
	useUntil  time.Time // The latest sweep serves until then.
	paidUntil time.Time
}

// A sweep is one asking of all the peers.
type sweep struct {
	done chan struct{} // It is closed when the view is set.
	view view
}

func (f *Fleet) currentView() *view {
	v := &f.viewer
	v.mu.Lock()
	if now := time.Now(); now.After(v.useUntil) {
		v.useUntil = now.Add(2 * viewTime)
		fresh := &sweep{done: make(chan struct{})}
		v.latest = fresh
		go func() {
			defer close(fresh.done)
			fresh.view = f.gatherView()
			v.pay(len(fresh.view.Replicas))
		}()
	}
	latest := v.latest
	v.mu.Unlock()
	<-latest.done
	return &latest.view
}

// pay books a sweep's requests, and keeps its view in use until the next can be afforded.
func (v *viewer) pay(requests int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	if mostSaved := now.Add(-2 * maxViewed * timePerRequest); v.paidUntil.Before(mostSaved) {
		v.paidUntil = mostSaved
	}
	cost := time.Duration(requests) * timePerRequest
	v.paidUntil = v.paidUntil.Add(cost)
	untilAffordable := v.paidUntil.Add(cost).Sub(now)
	v.useUntil = now.Add(max(viewLifetime, untilAffordable))
}

func (f *Fleet) gatherView() view {
	ctx, cancel := context.WithTimeout(context.Background(), viewTime)
	defer cancel()
	seen := view{Time: time.Now().UTC()}
	urls, unresolved, err := f.directory.all(ctx)
	if err != nil {
		seen.Note = "the list is the last good one, or a sample of it: " + safetext.Error(err, 200)
	}
	urls = slices.Compact(slices.Sorted(slices.Values(urls)))
	answers := f.askForStates(ctx, urls[:min(len(urls), maxViewed)])
	seen.LeftOut = len(urls) - len(answers) + unresolved

	self := lineOf(f.read("", f.reply(f.snapshots(time.Now())), time.Now()))
	self.Address, self.Self, self.state = "this replica", true, *f.state()
	listed := map[string]bool{}
	for _, a := range answers {
		if a.self {
			self.Address = address(a.url)
		} else if a.err != nil || !listed[a.id] {
			listed[a.id] = true
			seen.Replicas = append(seen.Replicas, lineOf(a))
		}
	}
	seen.Replicas = append(seen.Replicas, self)
	slices.SortStableFunc(seen.Replicas, func(a, b line) int {
		return cmp.Or(a.rank()-b.rank(), cmp.Compare(a.Address, b.Address))
	})
	return seen
}

// askForStates returns the answers of as many peers as it can ask before ctx ends.
func (f *Fleet) askForStates(ctx context.Context, urls []string) []answer {
	answers := make([]answer, len(urls))
	places := make(chan struct{}, viewAtOnce)
	var asking sync.WaitGroup
	defer asking.Wait()
	for i, url := range urls {
		places <- struct{}{}
		if ctx.Err() != nil {
			return answers[:i]
		}
		one, cancel := context.WithTimeout(ctx, viewAskTime)
		asking.Add(1)
		f.goAsk(one, url, question{State: true}, func(a answer) {
			cancel()
			answers[i] = a
			<-places
			asking.Done()
		})
	}
	return answers
}

func address(target string) string {
	if u, err := url.Parse(target); err == nil {
		return safetext.Line(u.Host, 128)
	}
	return "a malformed URL"
}

// lineOf makes what a peer has said into text of a bounded length.
func lineOf(a answer) line {
	l := line{Address: address(a.url)}
	switch {
	case a.silent:
		l.Error = "silent"
	case a.err != nil:
		l.Error = safetext.Error(a.err, 120)
	default:
		l.Able = !a.unable
		for _, v := range a.checks {
			if !v.ok && v.everPassed {
				l.Able = false
			}
		}
		l.Ready = !a.out
	}
	if a.state != nil {
		l.state = a.state.bounded()
	}
	return l
}

func (s state) bounded() state {
	shown := s.Checks[:min(len(s.Checks), maxTroubles)]
	safe := state{
		Host:    safetext.Line(s.Host, 64),
		Version: safetext.Line(s.Version, maxNameLen),
		Stage:   safetext.Line(s.Stage, 32),
		More:    max(s.More, 0) + len(s.Checks) - len(shown),
	}
	for _, c := range shown {
		if !validate.Name(c.Name) {
			c.Name = safetext.Quote(c.Name)
		}
		c.Status = safetext.Line(c.Status, 16)
		c.Reason = safetext.Line(c.Reason, 64)
		c.Detail = safetext.Line(c.Detail, maxDetailLine)
		safe.Checks = append(safe.Checks, c)
	}
	return safe
}

// rank is lower for a line that the reader should see sooner.
func (l line) rank() int {
	switch {
	case l.Error == "" && !l.Ready:
		return 0
	case l.Error != "":
		return 1
	case !l.Able:
		return 2
	case len(l.Checks) > 0:
		return 3
	default:
		return 4
	}
}
