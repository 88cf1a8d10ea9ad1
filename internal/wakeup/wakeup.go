// Package wakeup orders things by the time at which they are due, and spreads
// those times. A time is a duration since an epoch of the caller's. It reads no
// clock, and is not safe for concurrent use.
package wakeup

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"
)

// A Slot is one thing's place in a [Queue]. The zero value is in none.
type Slot struct {
	place int // counted from 1
}

// A Queue holds values, each with the time at which it is due. The zero value is empty.
type Queue[T any] struct {
	items items[T]
}

// Set makes the value that owns the slot due at a time, in place of any earlier time.
func (q *Queue[T]) Set(slot *Slot, value T, at time.Duration) {
	if slot.place == 0 {
		q.items = append(q.items, item[T]{slot: slot, value: value})
		slot.place = len(q.items)
	}
	q.items[slot.place-1].at = at
	heap.Fix(&q.items, slot.place-1)
}

// Remove takes the slot's value out, if it is in.
func (q *Queue[T]) Remove(slot *Slot) {
	if slot.place != 0 {
		heap.Remove(&q.items, slot.place-1)
	}
}

// First returns the value that is due first, with its time.
func (q *Queue[T]) First() (value T, at time.Duration, ok bool) {
	if len(q.items) == 0 {
		return value, 0, false
	}
	return q.items[0].value, q.items[0].at, true
}

// After returns t + d, or the end of time if that would overflow.
func After(t, d time.Duration) time.Duration { return t + min(d, math.MaxInt64-max(t, 0)) }

// Next returns the first time after t that is a whole number of steps. Waking the
// process costs more than most work does, and such times share a wake-up.
func Next(t, step time.Duration) time.Duration { return After(t.Truncate(step), step) }

// Jitter returns the end of a pause that begins now, made up to a tenth shorter
// but never longer. It is one of eight times in that tenth that others share.
func Jitter(now, pause time.Duration) time.Duration {
	const choices = 8
	step := pause / 10 / choices
	return After(now, pause).Truncate(step) - step*rand.N[time.Duration](choices)
}

type item[T any] struct {
	at    time.Duration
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
