// Package wakeup orders things by the time at which they are due, and spreads
// those times. It reads no clock, and is not safe for concurrent use.
package wakeup

import (
	"container/heap"
	"math/rand/v2"
	"time"
)

// A Slot is one thing's place in a [Queue]. The zero value is in none.
type Slot struct {
	place int // counted from 1
}

// A Queue holds values, each with the time at which it is due.
type Queue[T any] struct {
	epoch time.Time
	items items[T]
}

// NewQueue returns an empty queue for times from about epoch on.
func NewQueue[T any](epoch time.Time) Queue[T] { return Queue[T]{epoch: epoch} }

// Set makes the value that owns the slot due at t, in place of any earlier time.
func (q *Queue[T]) Set(slot *Slot, value T, t time.Time) {
	if slot.place == 0 {
		q.items = append(q.items, item[T]{slot: slot, value: value})
		slot.place = len(q.items)
	}
	q.items[slot.place-1].at = t.Sub(q.epoch)
	heap.Fix(&q.items, slot.place-1)
}

// Remove takes the slot's value out, if it is in.
func (q *Queue[T]) Remove(slot *Slot) {
	if slot.place != 0 {
		heap.Remove(&q.items, slot.place-1)
	}
}

// First returns the value that is due first, with its time.
func (q *Queue[T]) First() (value T, t time.Time, ok bool) {
	if len(q.items) == 0 {
		return value, t, false
	}
	return q.items[0].value, q.epoch.Add(q.items[0].at), true
}

// Align returns the last time up to t that is a whole number of steps from the
// epoch. Waking the process costs more than most work does, and times that are
// aligned alike share a wake-up.
func (q *Queue[T]) Align(t time.Time, step time.Duration) time.Time {
	return t.Add(-(t.Sub(q.epoch) % step))
}

// Jitter returns the end of a pause that begins now, made up to a tenth shorter
// but never longer. It is one of eight aligned times in that tenth.
func (q *Queue[T]) Jitter(now time.Time, pause time.Duration) time.Time {
	const choices = 8
	step := pause / 10 / choices
	if step == 0 {
		return now.Add(pause)
	}
	return q.Align(now.Add(pause), step).Add(-step * rand.N[time.Duration](choices))
}

type item[T any] struct {
	at    time.Duration // since the epoch
	slot  *Slot
	value T
}

// items is a heap.Interface that keeps each slot up to date.
type items[T any] []item[T]

func (h *items[T]) Len() int           { return len(*h) }
func (h *items[T]) Less(i, j int) bool { return (*h)[i].at < (*h)[j].at }
func (h *items[T]) Push(any)           { panic("wakeup: Set appends by itself") }

func (h *items[T]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].slot.place, s[j].slot.place = i+1, j+1
}

func (h *items[T]) Pop() any {
	last := len(*h) - 1
	(*h)[last].slot.place = 0
	(*h)[last] = item[T]{}
	*h = (*h)[:last]
	return nil
}
