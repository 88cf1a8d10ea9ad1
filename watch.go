package health

import (
	"context"

	"github.com/health/health/internal/counted"
)

// An Event tells a watcher what has changed since the last one it received.
type Event struct {
	Ready, Live, Started bool // the verdicts now

	// Changed holds the checks that are new, changed status, reason or settings, or
	// entered or left a grace window or an excused failure: each once, as it was
	// after the change.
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
	w := &watcher{events: make(chan Event, 1), replaced: map[string]bool{}}
	registered := make(chan struct{})
	defer close(registered)
	w.stop = context.AfterFunc(ctx, func() {
		<-registered
		r.locked(func(counted.Moment) { r.watch.end(w) })
	})

	r.locked(func(now counted.Moment) {
		var all Event
		if len(r.checks) > 0 {
			all.Changed = make([]Result, len(r.checks))
		}
		for i, e := range r.inOrderLocked() {
			e.result(&all.Changed[i], now)
		}
		w.send(all, r.verdict(), r.registered)
		r.watch.watchers[w] = struct{}{}
		if r.phase.closed {
			r.watch.end(w)
		}
	})
	return w.events
}

// A watchList is a registry's watchers, and what they have yet to be told.
type watchList struct {
	watchers map[*watcher]struct{}
	news     []*entry // These were added, changed or removed since the lock was taken.
}

func (l *watchList) note(e *entry) {
	if len(l.watchers) > 0 {
		l.news = append(l.news, e)
	}
}

func (l *watchList) end(w *watcher) {
	if _, ok := l.watchers[w]; ok {
		delete(l.watchers, w)
		close(w.events)
		w.stop()
	}
}

// feedWatchersLocked sends the news, if there is any or the verdict has moved.
func (r *Registry) feedWatchersLocked(moved bool, now counted.Moment) {
	if !moved && len(r.watch.news) == 0 {
		return
	}
	results := make([]*Result, len(r.watch.news))
	for i, e := range r.watch.news {
		if r.checks[e.Name] == e {
			results[i] = new(Result)
			e.result(results[i], now)
		}
	}
	for w := range r.watch.watchers {
		ev, ix := w.takeBack()
		for i, e := range r.watch.news {
			w.merge(&ev, ix, e, results[i])
		}
		w.send(ev, r.verdict(), r.registered)
		if r.phase.closed {
			r.watch.end(w)
		}
	}
	r.watch.news = nil
}
