package health

import (
	"context"

	"github.com/health/health/internal/merge"
)

// An Event tells a watcher what has changed since the last one it received.
type Event struct {
	Ready, Live, Started bool // the verdicts now

	// Changed holds the checks that are new, changed status or settings, or entered
	// or left a grace window, each once, as they were after the change.
	Changed []Result

	// Removed names the checks that were unregistered. No name is in both lists.
	Removed []string
}

// Watch returns a channel whose first event holds every check and the verdicts.
// Changes follow in order; each step of the life cycle, such as Drain, gives an
// event even if the verdicts stay the same.
//
// A slow reader holds nothing up: what it has not yet received is merged into
// one event with the latest state. The channel is closed when ctx ends or the
// registry is closed; a last event may still be received from it then.
func (r *Registry) Watch(ctx context.Context) <-chan Event {
	w := &watcher{events: make(chan Event, 1)}
	registered := make(chan struct{})
	defer close(registered)
	w.stop = context.AfterFunc(ctx, func() {
		<-registered
		r.locked(func(moment) { r.watch.end(w) })
	})

	r.locked(func(now moment) {
		var all merge.Batch[Result]
		if len(r.checks) > 0 {
			all.Changed = make([]Result, len(r.checks))
		}
		for i, e := range r.inOrderLocked() {
			e.result(&all.Changed[i], &r.clock, now)
		}
		w.send(all, r.verdict(), r.registered)
		if r.watch.watchers[w] = struct{}{}; r.phase.closed {
			r.watch.end(w)
		}
	})
	return w.events
}

// A watcher needs no goroutine. Its channel buffers one event; to add to an
// event that is still unread, the registry takes it back and sends it again.
type watcher struct {
	events chan Event
	stop   func() bool
	merger merge.Merger[Result]

	// The serial number of the newest check, as of the last event that was sent
	// and of the last that was received.
	sent, received uint64
}

// takeBack empties the channel, and returns what was unread.
func (w *watcher) takeBack() merge.Batch[Result] {
	select {
	case unread := <-w.events:
		return merge.Batch[Result]{Changed: unread.Changed, Removed: unread.Removed}
	default:
		w.received = w.sent
		w.merger.Reset()
		return merge.Batch[Result]{}
	}
}

// send needs an empty channel.
func (w *watcher) send(b merge.Batch[Result], v verdict, serial uint64) {
	w.sent = serial
	w.events <- Event{v.passes(Readiness), v.passes(Liveness), v.passes(Startup), b.Changed, b.Removed}
}

// An audience is a registry's watchers, and what they have yet to be told.
type audience struct {
	watchers map[*watcher]struct{}
	news     []*entry // added, changed or removed since the lock was taken
}

func (a *audience) note(e *entry) {
	if len(a.watchers) > 0 {
		a.news = append(a.news, e)
	}
}

func (a *audience) end(w *watcher) {
	if _, ok := a.watchers[w]; ok {
		delete(a.watchers, w)
		close(w.events)
		w.stop()
	}
}

// feedWatchersLocked sends the news, if there is any or the verdict has moved.
func (r *Registry) feedWatchersLocked(moved bool, now moment) {
	if !moved && len(r.watch.news) == 0 {
		return
	}
	results := make([]Result, len(r.watch.news))
	for i, e := range r.watch.news {
		e.result(&results[i], &r.clock, now)
	}
	for w := range r.watch.watchers {
		batch := w.takeBack()
		edit := w.merger.Edit(&batch, func(res *Result) string { return res.Name })
		for i, e := range r.watch.news {
			if r.checks[e.Name] == e {
				edit.Change(&results[i])
			} else {
				edit.Remove(e.Name, e.serial <= w.received)
			}
		}
		if w.send(batch, r.verdict(), r.registered); r.phase.closed {
			r.watch.end(w)
		}
	}
	r.watch.news = nil
}
