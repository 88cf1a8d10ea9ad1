package health

import (
	"github.com/health/health/internal/track"
)

// IsReady reports whether the service should get traffic: it has started, is
// live and is not in maintenance, draining or closed, every enforced Readiness
// check but the GroupOnly ones is Pass or Warn, and every enforced Startup check
// has passed. It is one atomic load.
func (r *Registry) IsReady() bool { return r.verdict().passes(Readiness) }

// IsLive reports whether no enforced Liveness check is Fail. To err towards not
// killing, it is true until the service has started, and during a shutdown; and only
// failures after startup count.
//
// It is false for good once a shutdown is overdue: see [Registry.Drain]. So it is once a
// [Heartbeat] is aborted, unless that happens after Drain, or its check is not enforced.
func (r *Registry) IsLive() bool { return r.passes(Liveness) }

// IsStarted reports whether Start has been called and every enforced Startup
// check has passed once. Once true, it stays true.
func (r *Registry) IsStarted() bool { return r.verdict().passes(Startup) }

// A verdict is all that can be read without the lock. Its low bits are the probes that
// pass, and its high bits are the constants below.
type verdict uint32

const (
	hasBegun verdict = 1 << (8 + iota)
	isDraining
	isClosed
	inMaintenance

	// isFit says that the life cycle allows traffic, so that only Readiness checks can stand in the way.
	isFit
)

func (v verdict) has(bits verdict) bool { return v&bits == bits }
func (v verdict) passes(p Probe) bool   { return v.has(verdict(p)) }

func (r *Registry) verdict() verdict { return verdict(r.published.Load()) }

// passes reports whether all of the probes do.
func (r *Registry) passes(p Probe) bool {
	if p&Liveness != 0 {
		r.catchUp()
	}
	return r.verdict().passes(p)
}

// catchUp must be called before liveness is read. Nothing may keep a closed registry in memory,
// so no heartbeat tells it of an Abort, and no timer tells it that its shutdown is overdue.
func (r *Registry) catchUp() {
	if r.verdict().has(isClosed | verdict(Liveness)) {
		r.locked(r.hearAbortsLocked)
	}
}

// notDead is a condition beside the probes' own: nothing has been aborted. Unlike
// that of Liveness, it holds at every step of the life cycle.
const notDead = Startup << 1

// A tally counts the enforced checks that do not meet each probe's condition.
// The verdicts follow from it, so a result costs the same however many checks
// there are.
type tally struct{ readiness, liveness, startup, dead int }

// add adds n to the count of each condition in p.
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

// unmet returns those of the probes whose condition a check does not meet, and
// notDead if that is unmet too.
func unmet(v track.View, probes Probe) (p Probe) {
	if !v.State.Serves() {
		p |= Readiness
	}
	if v.State.Fails() {
		p |= Liveness
	}
	if v.NeedsPass {
		p |= Startup
	}
	p &= probes
	if v.State == track.Dead {
		p |= notDead
	}
	return p
}

// A share is what one entry adds to the verdicts.
type share struct {
	enforced     bool  // The check can hold something back.
	holds        Probe // These are the conditions that it does hold back.
	clearsGroups bool  // It does not hold back the groups that name it.
}

// recountLocked brings the tally and the groups up to date with one entry.
func (r *Registry) recountLocked(e *entry) {
	view := e.life.View
	registered := r.checks[e.Name] == e
	next := share{enforced: registered && e.mode() == Enforce && !view.Unproven}
	blocksGroups := next.enforced && !view.State.Serves()
	next.clearsGroups = registered && !blocksGroups
	if next.enforced && !e.GroupOnly {
		next.holds = unmet(view, e.Probes)
	}
	r.holding.add(e.holds, -1)
	r.holding.add(next.holds, +1)
	if next.clearsGroups != e.clearsGroups {
		r.groups.count(e.Name, next.clearsGroups)
	}
	e.share = next
}

// judge computes the verdict.
func judge(p *phase, holding tally) (v verdict) {
	set := func(bits verdict, condition bool) {
		if condition {
			v |= bits
		}
	}
	ended := holding.dead > 0 || p.shutdown.overdue
	failing := holding.liveness > 0 && p.judgesLiveness()
	live := !ended && !failing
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
	r.noteOverdueLocked(r.clock.Now())
	before := r.verdict()
	v := judge(&r.phase, r.holding)
	groupMoved := r.groups.publish(before, v)
	if groupMoved || v != before {
		r.published.Store(uint32(v))
		r.moved.broadcast()
	}
	return v != before
}
