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

// meetLocked notes that an entry reads a heartbeat.
func (r *Registry) meetLocked(e *entry, h *Heartbeat, now moment) {
	p := weak.Make(h)
	if _, met := r.loops[e][p]; met || e.retired {
		return
	}
	if r.loops[e] == nil {
		r.loops[e] = map[weak.Pointer[Heartbeat]]struct{}{}
	}
	r.loops[e][p] = struct{}{}
	if e.silenceLimit == 0 || h.maxSilence < e.silenceLimit {
		e.silenceLimit = h.maxSilence
	}
	h.subscribe(&e.link)
	if last := r.clock.lastGap; !last.to.IsZero() {
		h.excuse(last)
	}
	if e.Probes&Liveness != 0 {
		r.hearAbortLocked(e, h, now)
	}
}

// hearAbortLocked acts on the heartbeat's Abort, if there has been one. On
// Liveness it is heard before Start and after Close too.
func (r *Registry) hearAbortLocked(e *entry, h *Heartbeat, now moment) {
	abort := h.aborted.Load()
	if abort == nil || r.checks[e.Name] != e {
		return
	}
	before := e.standing.summary()
	if e.Probes&Liveness != 0 && !r.phase.forgiving {
		e.standing.aborted = true
	}
	r.changedLocked(e, before, now)

	// A checker that wraps the heartbeat has its say at the next attempt, if there is one.
	heard := e.source() != nil || r.phase.closed
	if heard && (r.activeLocked(e) || e.standing.aborted && e.Mode != Off) {
		r.recordAtOnceLocked(e, *abort, now)
	}
}
