package health

import (
	"weak"
)

// This file is the registry's side of a Heartbeat: telling it which time does
// not count, and hearing of its Abort.

// loops are the heartbeats that each entry has been seen to read. They are held
// weakly, because a checker may read others from one day to the next.
type loops map[*entry]map[weak.Pointer[Heartbeat]]struct{}

func (l loops) each(e *entry, do func(*Heartbeat)) {
	for p := range l[e] {
		if h := p.Value(); h != nil {
			do(h)
		} else {
			delete(l[e], p)
		}
	}
}

// meetLocked notes that an entry reads a heartbeat. A call may still get here
// after Close.
func (r *Registry) meetLocked(e *entry, h *Heartbeat, now moment) {
	if r.checks[e.Name] != e {
		return
	}
	if _, met := r.loops[e][weak.Make(h)]; !met {
		r.introduceLocked(e, h)
	}
	if e.Probes&Liveness != 0 {
		r.hearAbortLocked(e, h, now)
	}
}

// introduceLocked tells a heartbeat what it has missed.
func (r *Registry) introduceLocked(e *entry, h *Heartbeat) {
	if r.loops[e] == nil {
		r.loops[e] = map[weak.Pointer[Heartbeat]]struct{}{}
	}
	r.loops[e][weak.Make(h)] = struct{}{}
	if e.silenceLimit == 0 || h.maxSilence < e.silenceLimit {
		e.silenceLimit = h.maxSilence
	}
	h.subscribe(&e.link)
	if e.Probes&Liveness != 0 && r.phase.started {
		h.restart(r.phase.startedAt)
	}
	if last := r.clock.lastGap; !last.to.IsZero() {
		h.excuse(last)
	}
}

// hearAbortLocked acts on the heartbeat's Abort, if there has been one. On
// Liveness it is heard before Start and after Close too.
func (r *Registry) hearAbortLocked(e *entry, h *Heartbeat, now moment) {
	abort := h.aborted.Load()
	if abort == nil || r.checks[e.Name] != e || e.standing.summary().dead {
		return
	}
	fatal := e.standing.aborted || e.Probes&Liveness != 0 && !r.phase.forgives(abort.at)

	// A checker that wraps the heartbeat has its say at the next attempt, unless
	// there will be none, or it is failing already.
	heard := e.source() != nil || r.phase.closed || fatal && e.standing.summary().status == Fail
	if heard && (r.activeLocked(e) || fatal && e.Mode != Off) {
		e.attempt.drop(now)
		r.recordAtOnceLocked(e, abort.reading, now)
	}
	before := e.standing.summary()
	e.standing.aborted = fatal
	r.changedLocked(e, before, now)
}
