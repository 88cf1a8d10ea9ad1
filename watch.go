package health

import (
	"context"
	"weak"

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

// A watcher needs no goroutine. Its channel buffers one event; to add to an
// event that is still unread, the registry takes it back and sends it again.
type watcher struct {
	events chan Event
	stop   func() bool

	// The reader may take the event at any moment, and nobody is told. So that a
	// watcher does not then sit on memory the size of that event, it holds its index
	// weakly, and builds it again when need be.
	index    weak.Pointer[index]
	replaced map[string]bool // the reader knows an earlier check of this name

	// The serial number of the newest check, as of the last event that was sent
	// and of the last that was received.
	sent, received uint64
}

// An index has the place of each name in an event's two lists.
type index struct{ changed, removed map[string]int }

// takeBack empties the channel, and returns what was unread.
func (w *watcher) takeBack() (unread Event, ix *index) {
	select {
	case unread = <-w.events:
		ix = w.index.Value()
	default:
		w.received = w.sent
		w.replaced = map[string]bool{}
	}
	if ix == nil {
		ix = &index{map[string]int{}, map[string]int{}}
		for i := range unread.Changed {
			ix.changed[unread.Changed[i].Name] = i
		}
		for i, name := range unread.Removed {
			ix.removed[name] = i
		}
		w.index = weak.Make(ix)
	}
	return unread, ix
}

// merge adds the news of one entry to an event, in constant time. res is nil if it
// is gone. One that came and went unseen leaves no trace, or the event would grow
// without bound.
func (w *watcher) merge(ev *Event, ix *index, e *entry, res *Result) {
	if i, listed := ix.changed[e.Name]; listed && res != nil {
		ev.Changed[i] = *res
		return
	}
	unlist(&ev.Changed, ix.changed, e.Name, func(res *Result) string { return res.Name })
	wasRemoved := unlist(&ev.Removed, ix.removed, e.Name, func(name *string) string { return *name })
	readerKnowsName := wasRemoved || e.serial <= w.received || w.replaced[e.Name]
	delete(w.replaced, e.Name)
	switch {
	case res != nil:
		ix.changed[e.Name] = len(ev.Changed)
		ev.Changed = append(ev.Changed, *res)
		if readerKnowsName && e.serial > w.received {
			w.replaced[e.Name] = true
		}
	case readerKnowsName:
		ix.removed[e.Name] = len(ev.Removed)
		ev.Removed = append(ev.Removed, e.Name)
	}
}

// unlist takes a name out of a list, by moving the last item into its place. It
// reports whether the name was there.
func unlist[T any](list *[]T, places map[string]int, name string, nameOf func(*T) string) bool {
	hole, ok := places[name]
	if ok {
		items := *list
		last := len(*list) - 1
		items[hole] = items[last]
		places[nameOf(&items[hole])] = hole
		delete(places, name)
		*list = items[:last]
	}
	return ok
}

// send adds the verdicts to an event and sends it. The channel must be empty.
func (w *watcher) send(ev Event, v verdict, serial uint64) {
	ev.Ready = v.passes(Readiness)
	ev.Live = v.passes(Liveness)
	ev.Started = v.passes(Startup)
	w.sent = serial
	w.events <- ev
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
