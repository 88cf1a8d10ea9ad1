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
		_, _ = w.Write(f.encodeReply(req)) // A peer that hangs up just lacks our vote.
	}
}

func refuseToken(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", "Bearer")
	http.Error(w, "the witness token is missing or wrong", http.StatusUnauthorized)
}

func (f *Fleet) encodeReply(req *http.Request) []byte {
	guards := f.snapshots(time.Now())
	r := f.reply(guards)
	text, _ := json.Marshal(r) // None of the types here can fail.
	if len(text) >= maxReplyLen-64 {
		for name, c := range r.Checks {
			r.Checks[name] = wireCheck{wireResult: c.wireResult}
		}
		text = nil
	}
	if req.Header.Get(stateHeader) != "" && f.tokens.AreIn(req) {
		r.State, _ = json.Marshal(f.state())
		text = nil
	}
	if q, asks := decodeQuestion(req.Header.Get(questionHeader)); asks && q.ID != f.id && (f.cfg.Private || f.Trusts(req)) {
		r.Detail, _ = json.Marshal(f.detail(q, guards))
		text = nil
	}
	if text == nil {
		text, _ = json.Marshal(r)
	}
	return append(text, '\n')
}

// detail answers a trusted peer's question.
func (f *Fleet) detail(q question, guards []guardSnapshot) detail {
	if q.Invite > 0 {
		f.ShareClients(q.Invite)
	}
	d := detail{Version: f.cfg.Version, Refused: []string{}}
	for _, g := range guards {
		if g.refused {
			d.Refused = append(d.Refused, g.name)
		}
		if g.work == nil {
			continue
		}
		d.Work = append(d.Work, g.name)
		if g.name != q.Topic {
			continue
		}
		answer := g.work.Answer(Asker{ID: q.ID, Version: q.Version}, q.Text)
		if len(answer) <= maxAnswerLen && json.Valid(answer) {
			d.Topic, d.Answer = g.name, answer
		}
	}
	return d
}

// A guardSnapshot is a guard at one moment.
type guardSnapshot struct {
	name      string
	check     string
	work      Work     // It is nil for a dependency.
	told      Evidence // This is what the work says.
	refused   bool
	readiness bool
	last      result
	runs      bool
	mayLeave  bool // It is in an outage, and can take the replica or its groups out.
	groupOnly bool
	groups    []*health.Group
}

func (f *Fleet) snapshots(now time.Time) []guardSnapshot {
	var all []guardSnapshot
	f.mu.Lock()
	for _, g := range f.guards {
		res, registered := f.reg.Result(g.check)
		if !registered && g.check != "" {
			continue
		}
		all = append(all, guardSnapshot{
			name:      g.name,
			check:     g.check,
			work:      g.work,
			refused:   g.outage != nil && g.outage.refused,
			readiness: g.readiness,
			last:      g.last,
			runs:      g.runsLocked(now),
			mayLeave:  (g.outage != nil || g.work != nil) && registered && g.readiness && res.Mode == health.Enforce,
			groupOnly: g.groupOnly,
			groups:    f.reg.GroupsOf(g.check),
		})
	}
	f.mu.Unlock()
	for i := range all {
		if g := &all[i]; g.work != nil {
			g.told = g.work.Evidence()
			g.last = g.told.result()
			g.mayLeave = g.mayLeave && g.told.Leaving
		}
	}
	return all
}

func (f *Fleet) reply(guards []guardSnapshot) reply {
	now, ready := time.Now(), f.reg.IsReady()
	isHeldBack := slices.ContainsFunc(guards, func(g guardSnapshot) bool { return g.told.Away })
	r := reply{
		Version:    wireVersion,
		Name:       f.cfg.Name,
		ID:         f.id,
		wireResult: worstResult(guards).encode(now),
		Able:       ready,
		Out:        !ready,
		Away:       !ready && (isHeldBack || f.reg.IsInMaintenance()),
		Checks:     map[string]wireCheck{},
	}
	mayLeave := map[*health.Group]bool{}
	for _, g := range guards {
		if !g.mayLeave {
			continue
		}
		if !g.groupOnly {
			r.Able = false
		}
		for _, group := range g.groups {
			mayLeave[group] = true
		}
	}
	for _, g := range guards {
		r.Checks[g.name] = g.encode(&r, mayLeave, now)
	}
	return r
}

// encode returns the guard's entry in a reply. The checks of a group share a budget, as those of
// the registry do, so the entry says where its groups fare differently from the replica.
func (g guardSnapshot) encode(r *reply, mayLeave map[*health.Group]bool, now time.Time) wireCheck {
	able, out := r.Able, r.Out
	if g.groupOnly && len(g.groups) > 0 {
		out = slices.ContainsFunc(g.groups, func(group *health.Group) bool { return !group.IsReady() })
		able = !out
	}
	if slices.ContainsFunc(g.groups, func(group *health.Group) bool { return mayLeave[group] }) {
		able = false
	}
	c := wireCheck{wireResult: g.last.encode(now), Leaving: g.last.leaving}
	if able != r.Able || out != r.Out {
		c.Able = &able
		c.Out = out
	}
	return c
}

// worstResult returns the worst result of the guards that run, and of equally bad ones the
// oldest. Nobody votes by it, but it tells a peer whether we are worth asking again.
func worstResult(guards []guardSnapshot) (worst result) {
	for _, g := range guards {
		if !g.runs || g.last.began.IsZero() {
			continue
		}
		worse := cmp.Or(g.last.badness()-worst.badness(), worst.began.Compare(g.last.began)) > 0
		if worse || worst.began.IsZero() {
			worst = g.last
		}
	}
	return worst
}

func (r result) badness() int {
	switch {
	case r.ok:
		return 0
	case !r.everPassed:
		return 1
	default:
		return 2
	}
}
