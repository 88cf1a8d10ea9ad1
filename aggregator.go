package health

import "github.com/health/health/internal/grace"

// IsReady reports whether the service should get traffic: it has started, is
// live and is not draining or closed, every enforced Readiness check is Pass or
// Warn, and every enforced Startup check has passed. It is one atomic load.
func (r *Registry) IsReady() bool { return r.passes(Readiness) }

// IsLive reports whether no enforced Liveness check is Fail. To err towards not
// killing, it is true until the service has started, and from Drain or Close on.
func (r *Registry) IsLive() bool { return r.passes(Liveness) }

// IsStarted reports whether Start has been called and every enforced Startup
// check has passed once. Once true, it stays true.
func (r *Registry) IsStarted() bool { return r.passes(Startup) }

func (r *Registry) passes(p Probe) bool { return r.verdict.Load()&uint32(p) != 0 }

// A tally counts the enforced checks that do not meet each probe's condition.
// The verdicts follow from it, so a result costs the same however many checks
// there are.
type tally struct{ readiness, liveness, startup int }

func (t *tally) add(p Probe, n int) {
	if p&Readiness != 0 {
		t.readiness += n
	}
	if p&Liveness != 0 {
		t.liveness += n
	}
	if p&Startup != 0 {
		t.startup += n
	}
}

// unmet returns those of the entry's probes whose condition it does not meet,
// whatever its mode.
func (e *entry) unmet() Probe {
	var p Probe
	switch e.state.Status {
	case grace.Pending:
		p = Readiness
	case grace.Fail:
		p = Readiness | Liveness
	}
	if e.awaited {
		p |= Startup
	}
	return p & e.Probes
}

// recount brings the tally up to date with one entry.
func (r *Registry) recount(e *entry) {
	if e.Mode == Enforce {
		r.holding.add(e.holds, -1)
		e.holds = e.unmet()
		r.holding.add(e.holds, +1)
	}
}

// passing computes the probes that pass.
func (r *Registry) passing() Probe {
	leaving := r.phase.draining || r.phase.closed
	started := r.IsStarted() || r.phase.begun && !r.phase.closed && r.holding.startup == 0
	switch {
	case !started:
		return Liveness
	case leaving:
		return Startup | Liveness
	case r.holding.liveness > 0:
		return Startup
	case r.holding != tally{}:
		return Startup | Liveness
	default:
		return allProbes
	}
}

// unlock publishes what changed while the lock was held, and releases it. As
// this is the only place that does so, nobody sees half of a change.
func (r *Registry) unlock() {
	verdict := r.passing()
	moved := uint32(verdict) != r.verdict.Load() || r.phase != r.shown
	if moved {
		r.verdict.Store(uint32(verdict))
		r.shown = r.phase
		if r.changed != nil {
			close(r.changed)
			r.changed = nil
		}
	}
	if len(r.watchers) > 0 {
		r.deliver(verdict, moved)
	}
	r.tend()
	r.mu.Unlock()
}
