package health

import (
	"context"
	"fmt"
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
		if r.watch.watchers[w] = struct{}{}; r.phase.closed {
			r.watch.end(w)
		}
	})
	return w.events
}

// Changed returns a channel that is closed at the next change of a verdict, of a
// group's, or of the life cycle. Take it before you look at them. Unlike a Watch,
// it costs the same however many checks there are.
func (r *Registry) Changed() (changed <-chan struct{}) {
	r.locked(func(counted.Moment) { changed = r.moved.next() })
	return changed
}

// WaitReady returns nil once the registry is ready. It gives up when ctx ends,
// and on Drain and Close; its error then wraps what [Registry.Err] returns, and
// the context's error if there is one.
func (r *Registry) WaitReady(ctx context.Context) error {
	ready := false
	gaveUp := r.await(ctx, &r.moved, func(counted.Moment) bool {
		ready = r.IsReady()
		r.noteWaitLocked(ready)
		return ready || r.IsDraining()
	})
	switch err := r.Err(Readiness); {
	case ready || err == nil:
		return nil
	case gaveUp != nil:
		return fmt.Errorf("not ready (%w): %w", gaveUp, err)
	default:
		return fmt.Errorf("not ready: %w", err)
	}
}

// A signal wakes those who wait for some kind of change. The registry's lock guards it.
type signal struct{ waiting chan struct{} }

func (s *signal) next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) broadcast() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}

// await returns once doneLocked says so, which it is asked again after each signal;
// or else with the context's error.
func (r *Registry) await(ctx context.Context, s *signal, doneLocked func(counted.Moment) bool) error {
	for {
		var changed <-chan struct{}
		r.locked(func(now counted.Moment) {
			if !doneLocked(now) {
				changed = s.next()
			}
		})
		if changed == nil {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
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
		w.received, w.replaced = w.sent, map[string]bool{}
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
	known := unlist(&ev.Removed, ix.removed, e.Name, func(name *string) string { return *name }) || e.serial <= w.received || w.replaced[e.Name]
	if delete(w.replaced, e.Name); res == nil && known {
		ix.removed[e.Name], ev.Removed = len(ev.Removed), append(ev.Removed, e.Name)
	} else if res != nil {
		ix.changed[e.Name], ev.Changed = len(ev.Changed), append(ev.Changed, *res)
		if known && e.serial > w.received {
			w.replaced[e.Name] = true
		}
	}
}

// unlist takes a name out of a list, by moving the last item into its place. It
// reports whether the name was there.
func unlist[T any](list *[]T, places map[string]int, name string, nameOf func(*T) string) bool {
	hole, ok := places[name]
	if ok {
		items, last := *list, len(*list)-1
		items[hole] = items[last]
		places[nameOf(&items[hole])] = hole
		delete(places, name)
		*list = items[:last]
	}
	return ok
}

// send needs an empty channel.
func (w *watcher) send(ev Event, v verdict, serial uint64) {
	ev.Ready, ev.Live, ev.Started, w.sent = v.passes(Readiness), v.passes(Liveness), v.passes(Startup), serial
	w.events <- ev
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
		if w.send(ev, r.verdict(), r.registered); r.phase.closed {
			r.watch.end(w)
		}
	}
	r.watch.news = nil
}
