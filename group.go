package health

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// A Group is readiness for some of a registry's checks, such as those that one
// of a balancer's pools depends on. It is an [http.Handler] that answers as
// [Registry.ReadyHandler] does.
type Group struct {
	name    string
	checks  []string // sorted
	handler handler
	ready   atomic.Bool

	// cleared counts its checks that are registered and do not hold it back. The registry's lock guards it.
	cleared int
}

// groups holds all the groups of a registry.
type groups struct {
	byName  map[string]*Group
	byCheck map[string][]*Group
	stale   []*Group // Their counts have changed since the lock was taken.
}

// Group returns the group of the named checks, which must be registered. One
// that is unregistered later fails the group until it is back.
//
// The name is of the same form as a check's. Asking again with the same name and
// checks gives the same group; with other checks, an error.
func (r *Registry) Group(name string, checks ...string) (*Group, error) {
	g := &Group{name: name, checks: slices.Compact(slices.Sorted(slices.Values(checks)))}
	g.handler = handler{reg: r, probe: Readiness, route: "readyz", group: g}
	var errs []error
	if !validate.Name(name) {
		errs = append(errs, errors.New("the name "+nameRule))
	}
	r.locked(func(counted.Moment) {
		for _, check := range g.checks {
			if r.checks[check] == nil {
				errs = append(errs, fmt.Errorf("check %s is not registered", safetext.Quote(check)))
			}
		}
		switch old := r.groups.byName[name]; {
		case old != nil && slices.Equal(old.checks, g.checks):
			g = old
		case old != nil:
			errs = append(errs, fmt.Errorf("it exists already, with the checks %q", old.checks))
		case len(errs) == 0:
			r.addGroupLocked(g)
		}
	})
	if len(errs) > 0 {
		return nil, fmt.Errorf("group %s: %w", safetext.Quote(name), errors.Join(errs...))
	}
	return g, nil
}

func (r *Registry) addGroupLocked(g *Group) {
	r.groups.byName[g.name] = g
	for _, check := range g.checks {
		r.groups.byCheck[check] = append(r.groups.byCheck[check], g)
		if r.checks[check].clearsGroups {
			g.cleared++
		}
	}
	r.groups.stale = append(r.groups.stale, g)
}

// Groups returns the registry's groups, in name order.
func (r *Registry) Groups() (all []*Group) {
	r.locked(func(counted.Moment) { all = slices.Collect(maps.Values(r.groups.byName)) })
	slices.SortFunc(all, func(a, b *Group) int { return cmp.Compare(a.name, b.name) })
	return all
}

// GroupsOf returns the groups that name a check.
func (r *Registry) GroupsOf(check string) (groups []*Group) {
	r.locked(func(counted.Moment) { groups = slices.Clone(r.groups.byCheck[check]) })
	return groups
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// IsReady reports whether the registry has started, is live, has no Startup check
// outstanding and is not in maintenance, draining or closed, and each of the
// group's enforced checks is Pass or Warn. It is one atomic load.
func (g *Group) IsReady() bool { return g.ready.Load() }

// Err returns nil exactly when the group is ready, and otherwise the reasons, as
// [Registry.Err] does.
func (g *Group) Err() error {
	if g.IsReady() {
		return nil
	}
	var s survey
	g.survey(&s)
	return s.err()
}

// Report returns the group's status, with its checks and any other that holds it back.
func (g *Group) Report() Report {
	var s survey
	g.survey(&s)
	return s.report()
}

// ServeHTTP answers a probe of the group.
func (g *Group) ServeHTTP(w http.ResponseWriter, req *http.Request) { g.handler.ServeHTTP(w, req) }

var errUnregistered = errors.New("is not registered")

// survey fills s, which must be empty.
func (g *Group) survey(s *survey) {
	r := g.handler.reg
	r.locked(func(now counted.Moment) {
		blocking := r.obstaclesLocked(Readiness, Readiness, s) &^ Readiness
		for _, name := range g.checks {
			if e := r.checks[name]; e != nil {
				s.add(e, !e.clearsGroups || e.holds&blocking != 0, now)
			} else {
				missing := Result{Name: name, Status: Fail, Err: errUnregistered}
				s.findings = append(s.findings, finding{Result: missing, blocks: true, gone: true})
			}
		}
		if r.verdict().has(isFit) {
			return
		}
		for _, e := range r.inOrderLocked() {
			if _, named := slices.BinarySearch(g.checks, e.Name); !named && e.holds&blocking != 0 {
				s.add(e, true, now)
			}
		}
		slices.SortFunc(s.findings, func(a, b finding) int { return cmp.Compare(a.Name, b.Name) })
	})
}

// count notes that a check has begun or ceased to be clear.
func (gs *groups) count(check string, clear bool) {
	for _, g := range gs.byCheck[check] {
		if clear {
			g.cleared++
		} else {
			g.cleared--
		}
		gs.stale = append(gs.stale, g)
	}
}

// publish brings the groups up to date, once the verdict has gone from before to v,
// and reports whether one has moved.
func (gs *groups) publish(before, v verdict) (moved bool) {
	store := func(g *Group) {
		ready := v.has(isFit) && g.cleared == len(g.checks)
		wasReady := g.ready.Swap(ready)
		moved = moved || wasReady != ready
	}
	if before.has(isFit) != v.has(isFit) {
		for _, g := range gs.byName {
			store(g)
		}
	}
	for _, g := range gs.stale {
		store(g)
	}
	gs.stale = nil
	return moved
}
