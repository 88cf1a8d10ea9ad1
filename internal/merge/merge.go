// Package merge folds changes to a set of named things into one batch, for a
// reader that has fallen behind. It is not safe for concurrent use.
package merge

import "weak"

// A Batch holds the things that are new or changed, and the names of those that
// are gone. It names each once.
type Batch[T any] struct {
	Changed []T
	Removed []string
}

// A Merger edits one batch after another. The zero value works.
//
// The reader may take a batch at any moment, and nobody is told. So that a
// merger does not then sit on memory the size of that batch, it holds its index
// weakly, and builds it again when need be.
type Merger[T any] struct {
	index    weak.Pointer[index]
	replaced map[string]bool // the reader knows an earlier thing of this name
}

type index struct{ changed, removed map[string]int }

// Reset says that the reader has taken the last batch.
func (m *Merger[T]) Reset() { *m = Merger[T]{} }

// An Editor changes one batch, in constant time for each change.
type Editor[T any] struct {
	*index
	merger *Merger[T]
	batch  *Batch[T]
	name   func(*T) string
}

// Edit returns an editor for b, which must be as the last editor left it unless
// Reset was called since.
func (m *Merger[T]) Edit(b *Batch[T], name func(*T) string) Editor[T] {
	ix := m.index.Value()
	if ix == nil {
		ix = &index{make(map[string]int, len(b.Changed)), make(map[string]int, len(b.Removed))}
		for i := range b.Changed {
			ix.changed[name(&b.Changed[i])] = i
		}
		for i, gone := range b.Removed {
			ix.removed[gone] = i
		}
		m.index = weak.Make(ix)
	}
	return Editor[T]{ix, m, b, name}
}

// Change adds a thing, or replaces what the batch says of it.
func (e Editor[T]) Change(thing *T) {
	name := e.name(thing)
	if i, ok := e.changed[name]; ok {
		e.batch.Changed[i] = *thing
		return
	}
	if unlist(&e.batch.Removed, e.removed, name, func(s *string) string { return *s }) {
		if e.merger.replaced == nil {
			e.merger.replaced = map[string]bool{}
		}
		e.merger.replaced[name] = true
	}
	e.changed[name] = len(e.batch.Changed)
	e.batch.Changed = append(e.batch.Changed, *thing)
}

// Remove says that a thing is gone. known says whether it was in a batch that
// the reader has taken. One that came and went unseen leaves no trace, or the
// batch would grow without bound.
func (e Editor[T]) Remove(name string, known bool) {
	unlist(&e.batch.Changed, e.changed, name, e.name)
	if known || e.merger.replaced[name] {
		delete(e.merger.replaced, name)
		e.removed[name] = len(e.batch.Removed)
		e.batch.Removed = append(e.batch.Removed, name)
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
