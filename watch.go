package health

import "context"

// An Event tells a watcher what has changed since the last one it received.
type Event struct {
	Ready, Live, Started bool // the verdicts now

	// Changed holds the checks that are new, changed status, or entered or left
	// a grace window, each once, as they were after the change.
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
		r.mu.Lock()
		defer r.mu.Unlock()
		r.endWatch(w)
	})

	r.mu.Lock()
	defer r.unlock()
	w.open()
	for _, e := range r.inOrder() {
		w.change(e.result(), true)
	}
	r.watchers[w] = struct{}{}
	return w.events
}

// A watcher needs no goroutine. Its channel buffers one event; to add to an
// event that is still unread, the registry takes it back and sends it again.
type watcher struct {
	events chan Event
	stop   func() bool

	editing bool
	event   Event           // being edited
	slots   map[string]slot // where each name is in the latest event
}

type slot struct {
	index   int
	removed bool // index is into Removed, not Changed
	unseen  bool // the reader has never heard of this check
}

func (w *watcher) open() {
	if w.editing {
		return
	}
	w.editing = true
	select {
	case w.event = <-w.events:
	default:
		w.slots = map[string]slot{}
	}
}

func (w *watcher) change(res Result, added bool) {
	old, listed := w.slots[res.Name]
	if listed && !old.removed {
		w.event.Changed[old.index] = res
		return
	}
	if listed {
		w.unlist(res.Name)
	}
	w.slots[res.Name] = slot{index: len(w.event.Changed), unseen: added && !listed}
	w.event.Changed = append(w.event.Changed, res)
}

func (w *watcher) remove(name string) {
	old, listed := w.slots[name]
	if listed {
		w.unlist(name)
	}
	// A check that came and went unseen leaves no trace, or the backlog would
	// grow without bound.
	if !old.unseen {
		w.slots[name] = slot{index: len(w.event.Removed), removed: true}
		w.event.Removed = append(w.event.Removed, name)
	}
}

// unlist takes a name out of the event in constant time, by moving the last of
// its list into its place.
func (w *watcher) unlist(name string) {
	hole, ev := w.slots[name], &w.event
	var moved string
	if hole.removed {
		last := len(ev.Removed) - 1
		moved = ev.Removed[last]
		ev.Removed[hole.index], ev.Removed = moved, ev.Removed[:last]
	} else {
		last := len(ev.Changed) - 1
		moved = ev.Changed[last].Name
		ev.Changed[hole.index], ev.Changed = ev.Changed[last], ev.Changed[:last]
	}
	hole.unseen = w.slots[moved].unseen
	w.slots[moved] = hole
	delete(w.slots, name)
}

func (r *Registry) announce(e *entry, added bool) {
	for w := range r.watchers {
		w.open()
		w.change(e.result(), added)
	}
}

func (r *Registry) announceRemoval(name string) {
	for w := range r.watchers {
		w.open()
		w.remove(name)
	}
}

// deliver sends the events that were edited, or with all, one to every watcher.
func (r *Registry) deliver(verdict Probe, all bool) {
	for w := range r.watchers {
		if all {
			w.open()
		}
		if w.editing {
			w.event.Ready, w.event.Live, w.event.Started = verdict&Readiness != 0, verdict&Liveness != 0, verdict&Startup != 0
			w.events <- w.event // open emptied the buffer
			w.editing, w.event = false, Event{}
		}
		if r.phase.closed {
			r.endWatch(w)
		}
	}
}

func (r *Registry) endWatch(w *watcher) {
	if _, ok := r.watchers[w]; ok {
		delete(r.watchers, w)
		close(w.events)
		w.stop()
	}
}
