package witness

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// This file is the view of the whole fleet, for whoever is on call.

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
	latest    func() *view // waits for its sweep; nil before the first
	fresh     time.Time    // until when it is used
	paidUntil time.Time
}

func (f *Fleet) currentView() *view {
	v := &f.viewer
	v.mu.Lock()
	if now := time.Now(); now.After(v.fresh) {
		v.fresh = now.Add(2 * viewTime)
		done, seen := make(chan struct{}), new(view)
		v.latest = func() *view { <-done; return seen }
		go func() {
			defer close(done)
			*seen = f.sweep()
			v.pay(len(seen.Replicas))
		}()
	}
	latest := v.latest
	v.mu.Unlock()
	return latest()
}

func (v *viewer) pay(requests int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now, cost := time.Now(), time.Duration(requests)*outageShare
	if saved := now.Add(-2 * maxViewed * outageShare); v.paidUntil.Before(saved) {
		v.paidUntil = saved
	}
	v.paidUntil = v.paidUntil.Add(cost)
	v.fresh = now.Add(max(viewLifetime, v.paidUntil.Add(cost).Sub(now)))
}

func (f *Fleet) sweep() view {
	ctx, cancel := context.WithTimeout(context.Background(), viewTime)
	defer cancel()
	seen := view{Time: time.Now().UTC()}
	urls, unresolved, err := f.directory.all(ctx)
	if err != nil {
		seen.Note = "the list is the last good one, or a sample of it: " + safetext.Error(err, 200)
	}
	urls = slices.Compact(slices.Sorted(slices.Values(urls)))

	answers := make([]answer, min(len(urls), maxViewed))
	var wg sync.WaitGroup
	places := make(chan struct{}, viewAtOnce)
	for i := range answers {
		if places <- struct{}{}; ctx.Err() != nil {
			answers = answers[:i]
			break
		}
		a := &answers[i]
		wg.Go(func() {
			defer func() { <-places }()
			ctx, cancel := context.WithTimeout(ctx, viewAskTime)
			defer cancel()
			f.askSafely(ctx, urls[i], true, a)
		})
	}
	wg.Wait()

	own := f.reply()
	self, ids := line{Address: "this replica", Self: true, Able: own.Able, Ready: !own.Out, state: *f.state()}, map[string]bool{}
	for _, a := range answers {
		switch {
		case a.self:
			self.Address = address(a.url)
		case a.err != nil || !ids[a.id]:
			ids[a.id], seen.Replicas = true, append(seen.Replicas, lineOf(a))
		}
	}
	seen.Replicas, seen.LeftOut = append(seen.Replicas, self), len(urls)-len(answers)+unresolved
	slices.SortStableFunc(seen.Replicas, func(a, b line) int { return cmp.Or(a.calm()-b.calm(), cmp.Compare(a.Address, b.Address)) })
	return seen
}

func address(target string) string {
	if u, err := url.Parse(target); err == nil {
		return safetext.Line(u.Host, 128)
	}
	return "a malformed URL"
}

// lineOf makes what a peer has said into text of a bounded length.
func lineOf(a answer) line {
	l := line{Address: address(a.url), Able: a.err == nil && !a.unable, Ready: a.err == nil && !a.out}
	switch {
	case a.silent:
		l.Error = "silent"
	case a.err != nil:
		l.Error = safetext.Error(a.err, 120)
	case a.state == nil: // it is of an earlier release, which tells only of guarded checks
		for _, name := range slices.Sorted(maps.Keys(a.checks)) {
			if v := a.checks[name]; !v.ok && !v.began.IsZero() {
				l.Checks = append(l.Checks, trouble{Name: name, Status: "fail"})
			}
		}
	default:
		l.state = *a.state
	}
	more := max(len(l.Checks)-maxTroubles, 0)
	l.Host, l.Stage, l.More, l.Checks = safetext.Line(l.Host, 64), safetext.Line(l.Stage, 32), max(l.More, 0)+more, l.Checks[:len(l.Checks)-more]
	for i, c := range l.Checks {
		if !validate.Name(c.Name) {
			c.Name = safetext.Quote(c.Name)
		}
		l.Checks[i] = trouble{c.Name, safetext.Line(c.Status, 16), safetext.Line(c.Reason, 64), c.Observed}
	}
	return l
}

func (l line) calm() int {
	return slices.Index([]bool{l.Error == "" && !l.Ready, l.Error != "", !l.Able, len(l.Checks) > 0, true}, true)
}

func (f *Fleet) serveView(w http.ResponseWriter, req *http.Request) {
	switch format := strings.ToLower(req.URL.Query().Get("format")); {
	case f.tokens.Valid()[0] == "" && !f.tokens.AreIn(req):
		http.Error(w, "the view of the fleet needs a witness token, and this fleet has none", http.StatusForbidden)
	case !f.tokens.AreIn(req):
		refuseToken(w)
	case format == "json" || format == "" && strings.Contains(req.Header.Get("Accept"), "json"):
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(f.currentView()) // whoever hangs up has lost interest
	default:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		f.currentView().write(w)
	}
}

func (v *view) write(w io.Writer) {
	table, ready, able := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0), 0, 0
	for _, l := range v.Replicas {
		verdict, why := "[-]", []string{"not ready"}
		switch {
		case l.Error != "":
			verdict, why = "[?]", []string{"no answer: " + l.Error}
		case l.Able:
			verdict, why, ready, able = "[+]", []string{"able"}, ready+1, able+1
		case l.Ready:
			verdict, why, ready = "[!]", []string{"ready, but not able"}, ready+1
		}
		if l.Stage != "" {
			why = append(why, l.Stage)
		}
		for _, c := range l.Checks {
			text := strings.TrimSuffix(c.Name+" "+c.Status+": "+c.Reason, ": ")
			if c.Observed {
				text += " (observed)"
			}
			why = append(why, text)
		}
		if l.More > 0 {
			why = append(why, fmt.Sprintf("and %d more", l.More))
		}
		fmt.Fprintf(table, "%s%s\t%s\t%s\n", verdict, l.Address, l.Host, strings.Join(why, "; "))
	}
	_ = table.Flush() // whoever hangs up has lost interest
	fmt.Fprintf(w, "%d replicas, %d ready, %d able to take more traffic; asked %v ago\n", len(v.Replicas), ready, able, time.Since(v.Time).Round(time.Second))
	if v.LeftOut > 0 {
		fmt.Fprintf(w, "left out: %d more that are listed, and were not asked\n", v.LeftOut)
	}
	if v.Note != "" {
		fmt.Fprintln(w, v.Note)
	}
}
