package witness

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/probemark"
)

// This file answers peers. That costs the same however many checks the registry has.

// ServeHTTP tells a peer each inner checker's latest result, and whether this
// replica can take traffic. It runs no checker.
//
// With the query "fleet" it asks all peers instead, and gives a line for each, trouble
// first; with "fleet&format=json", a document. That needs Config.Token.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	probemark.Mark(req)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch {
	case req.Method != http.MethodGet && req.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "method not allowed: use GET", http.StatusMethodNotAllowed)
	case !f.tokens.AreOptional() && !f.tokens.AreIn(req):
		refuseToken(w)
	case req.URL.Query().Has("fleet"):
		f.serveView(w, req)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(f.encodeReply(req.Header.Get(stateHeader) != "" && f.tokens.AreIn(req))) // a peer that hangs up just lacks our vote
	}
}

func refuseToken(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	http.Error(w, "the witness token is missing or wrong", http.StatusUnauthorized)
}

func (f *Fleet) encodeReply(withState bool) []byte {
	r := f.reply()
	if withState {
		r.State = f.state()
	}
	text, _ := json.Marshal(r) // its types cannot fail
	if len(text) >= maxReplyLen && !withState {
		for name, c := range r.Checks {
			r.Checks[name] = wireCheck{wireResult: c.wireResult}
		}
		text, _ = json.Marshal(r)
	}
	return append(text, '\n')
}

// A standing is a guard at one moment.
type standing struct {
	*guard
	last      result
	runs      bool
	mayLeave  bool // it is in an outage, and enforced
	groupOnly bool
	groups    []*health.Group
}

func (f *Fleet) standings(now time.Time) (all []standing) {
	f.mu.Lock()
	for _, g := range f.guards {
		res, registered := f.reg.Result(g.check)
		if !registered && g.check != "" {
			continue
		}
		inOutage := g.outage != nil && (g.outage.stake != compared || g.outage.finding.kind == ours)
		all = append(all, standing{g, g.last, g.runsLocked(now), inOutage && registered && g.readiness && res.Mode == health.Enforce, g.groupOnly, f.reg.GroupsOf(g.check)})
	}
	f.mu.Unlock()
	for i, s := range all {
		if s.evidence != nil {
			all[i].last = s.evidence().result()
		}
	}
	return all
}

func (f *Fleet) reply() reply {
	all := f.standings(time.Now())
	now, ready := time.Now(), f.reg.IsReady()
	r := reply{Version: wireVersion, Name: f.cfg.Name, ID: f.id, wireResult: worst(all).encode(now), Able: ready, Out: !ready, Checks: map[string]wireCheck{}}
	troubled := map[*health.Group]bool{}
	for _, s := range all {
		r.Able = r.Able && (!s.mayLeave || s.groupOnly)
		for _, group := range s.groups {
			troubled[group] = troubled[group] || s.mayLeave
		}
	}
	// The checks of a group share a budget, as those of the registry do.
	for _, s := range all {
		able, out := r.Able, r.Out
		if s.groupOnly && len(s.groups) > 0 {
			out = slices.ContainsFunc(s.groups, func(g *health.Group) bool { return !g.IsReady() })
			able = !out
		}
		able = able && !slices.ContainsFunc(s.groups, func(g *health.Group) bool { return troubled[g] })
		c := wireCheck{wireResult: s.last.encode(now), Leaving: s.last.leaving}
		if able != r.Able || out != r.Out {
			c.Able, c.Out = &able, out
		}
		r.Checks[s.name] = c
	}
	return r
}

// worst returns the worst result of the guards that run. Nobody votes by it, but it
// tells a peer whether we are worth asking again.
func worst(all []standing) (worst result) {
	rank := func(r result) int {
		switch {
		case r.ok:
			return 0
		case !r.everPassed:
			return 1
		}
		return 2
	}
	for _, s := range all {
		if !s.runs || s.last.began.IsZero() {
			continue
		}
		if order := cmp.Or(rank(s.last)-rank(worst), worst.began.Compare(s.last.began)); order > 0 || worst.began.IsZero() {
			worst = s.last
		}
	}
	return worst
}
