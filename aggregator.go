package health

// IsReady reports whether the service should get traffic: it has started, is
// live and is not draining or closed, every enforced Readiness check is Pass or
// Warn, and every enforced Startup check has passed. It is one atomic load.
func (r *Registry) IsReady() bool { return r.verdict().passes(Readiness) }

// IsLive reports whether no enforced Liveness check is Fail. To err towards not
// killing, it is true until the service has started, and from Drain or Close on.
func (r *Registry) IsLive() bool { return r.verdict().passes(Liveness) }

// IsStarted reports whether Start has been called and every enforced Startup
// check has passed once. Once true, it stays true.
func (r *Registry) IsStarted() bool { return r.verdict().passes(Startup) }

// A verdict is all that can be read without the lock: the probes that pass, as a
// Probe, and the bits below.
type verdict uint32

const (
	hasBegun verdict = 1 << (8 + iota)
	isDraining
	isClosed
)

func (v verdict) has(bits verdict) bool { return v&bits == bits }
func (v verdict) passes(p Probe) bool   { return v.has(verdict(p)) }

func (r *Registry) verdict() verdict { return verdict(r.published.Load()) }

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

// recountLocked brings the tally up to date with one entry.
func (r *Registry) recountLocked(e *entry) {
	r.holding.add(e.holds, -1)
	e.holds = 0
	if e.Mode == Enforce && r.checks[e.Name] == e {
		e.holds = e.standing.unmet() & e.Probes
	}
	r.holding.add(e.holds, +1)
}

// judgeLocked computes the verdict.
func (r *Registry) judgeLocked() (v verdict) {
	if r.phase.begun {
		v |= hasBegun
	}
	if r.phase.leaving() {
		v |= isDraining
	}
	if r.phase.closed {
		v |= isClosed
	}
	return v | verdict(r.passingLocked())
}

func (r *Registry) passingLocked() Probe {
	started := r.IsStarted() || r.phase.begun && !r.phase.closed && r.holding.startup == 0
	switch {
	case !started:
		return Liveness
	case r.phase.leaving():
		return Startup | Liveness
	case r.holding.liveness > 0:
		return Startup
	case r.holding != tally{}:
		return Startup | Liveness
	default:
		return allProbes
	}
}

// publishVerdictLocked stores the verdict, and reports whether it has moved.
func (r *Registry) publishVerdictLocked() bool {
	v := r.judgeLocked()
	if v == r.verdict() {
		return false
	}
	r.published.Store(uint32(v))
	if r.moved != nil {
		close(r.moved)
		r.moved = nil
	}
	return true
}
