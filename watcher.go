package health

import (
	"weak"
)

// A watcher needs no goroutine. Its channel buffers one event; to add to an
// event that is still unread, the registry takes it back and sends it again.
type watcher struct {
	events chan Event
	stop   func() bool

	// The index keeps a merge at constant cost, however many checks the unread event holds. The
	// reader may take that event at any moment, and nobody is told. So the index is held weakly,
	// and built again if it has been collected. Otherwise each idle watcher would keep a map of
	// all the checks until the next change.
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
