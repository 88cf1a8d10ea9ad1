package health

// IsReady reports whether the service should get traffic: it has started, is
// live and is not in maintenance, draining or closed, every enforced Readiness
// check but the GroupOnly ones is Pass or Warn, and every enforced Startup check
// has passed. It is one atomic load.
func (r *Registry) IsReady() bool { return r.verdict().passes(Readiness) }

// IsLive reports whether no enforced Liveness check is Fail. To err towards not
// killing, it is true until the service has started, and from Drain or Close on;
// and only failures after startup count. But it is false for good once a
// [Heartbeat] is aborted, unless that happens after Drain.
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
	inMaintenance
	isFit // the life cycle allows traffic; only Readiness checks may stand in the way
)

func (v verdict) has(bits verdict) bool { return v&bits == bits }
func (v verdict) passes(p Probe) bool   { return v.has(verdict(p)) }

func (r *Registry) verdict() verdict { return verdict(r.published.Load()) }

// notDead is a condition beside the probes' own: nothing has been aborted. Unlike
// that of Liveness, it holds at every step of the life cycle.
const notDead Probe = 1 << 7

// A tally counts the enforced checks that do not meet each probe's condition.
// The verdicts follow from it, so a result costs the same however many checks
// there are.
type tally struct{ readiness, liveness, startup, dead int }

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
	if p&notDead != 0 {
		t.dead += n
	}
}

// heldBack returns the conditions that the entry holds back, were it on the probes.
func (e *entry) heldBack(probes Probe) Probe {
	if e.Mode != Enforce || e.standing.unproven {
		return 0
	}
	return e.standing.unmet(probes)
}

// recountLocked brings the tally and the groups up to date with one entry.
func (r *Registry) recountLocked(e *entry) {
	registered := r.checks[e.Name] == e
	r.holding.add(e.holds, -1)
	if e.holds = 0; registered && !e.GroupOnly {
		e.holds = e.heldBack(e.Probes)
	}
	r.holding.add(e.holds, +1)

	if clears := registered && e.heldBack(Readiness)&Readiness == 0; clears != e.clearsGroups {
		e.clearsGroups = clears
		r.groups.count(e.Name, clears)
	}
}

// judge computes the verdict.
func judge(p phase, holding tally) (v verdict) {
	set := func(bits verdict, condition bool) {
		if condition {
			v |= bits
		}
	}
	live := holding.dead == 0 && (holding.liveness == 0 || !p.judgesLiveness())
	fit := p.started && live && !p.leaving() && !p.maintenance && holding.startup == 0
	set(verdict(Startup), p.started)
	set(verdict(Liveness), live)
	set(verdict(Readiness), fit && holding.readiness == 0)
	set(isFit, fit)
	set(hasBegun, p.begun)
	set(isDraining, p.leaving())
	set(inMaintenance, p.maintenance)
	set(isClosed, p.closed)
	return v
}

// publishVerdictLocked stores the verdict, and reports whether it has moved.
func (r *Registry) publishVerdictLocked() bool {
	before, v := r.verdict(), judge(r.phase, r.holding)
	r.groups.publish(before, v)
	if v == before {
		return false
	}
	r.published.Store(uint32(v))
	if r.moved != nil {
		close(r.moved)
		r.moved = nil
	}
	return true
}
