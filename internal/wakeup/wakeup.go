// Package wakeup orders things by the time at which they are due, and spreads
// those times. A time is a duration since an epoch of the caller's. It reads no
// clock, and is not safe for concurrent use.
package wakeup

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Never is the end of time.
const Never = time.Duration(math.MaxInt64)

// A Slot is one thing's place in a [Queue]. The zero value is in none.
type Slot[T any] struct {
	Value      T
	bucket     *bucket[T]
	prev, next *Slot[T]
}

// A bucket is the ring of slots that are due at one time. Jitter makes many share
// one, so there are few buckets.
type bucket[T any] struct {
	at   time.Duration
	ring Slot[T]
}

// A Queue holds slots, each with the time at which it is due. The zero value is empty.
type Queue[T any] struct {
	buckets []*bucket[T] // earliest first
}

// Set makes a slot due at a time, in place of any earlier time. [Never] takes it out.
func (q *Queue[T]) Set(s *Slot[T], at time.Duration) {
	if s.bucket != nil {
		q.remove(s)
	}
	if at == Never {
		return
	}
	b := q.bucketAt(at)
	s.bucket = b
	s.prev = b.ring.prev
	s.next = &b.ring
	s.prev.next = s
	s.next.prev = s
}

// remove takes a slot out of its bucket, and drops the bucket if that leaves it empty.
func (q *Queue[T]) remove(s *Slot[T]) {
	b := s.bucket
	s.prev.next = s.next
	s.next.prev = s.prev
	*s = Slot[T]{Value: s.Value}

	isEmpty := b.ring.next == &b.ring
	if !isEmpty {
		return
	}
	if b == q.buckets[0] { // This is the usual case, and needs no copying.
		q.buckets = q.buckets[1:]
		return
	}
	i, _ := q.find(b.at)
	q.buckets = slices.Delete(q.buckets, i, i+1)
}

// bucketAt returns the bucket for a time, and adds it if there is none.
func (q *Queue[T]) bucketAt(at time.Duration) *bucket[T] {
	i, found := q.find(at)
	if !found {
		b := &bucket[T]{at: at}
		b.ring.prev = &b.ring
		b.ring.next = &b.ring
		q.buckets = slices.Insert(q.buckets, i, b)
	}
	return q.buckets[i]
}

func (q *Queue[T]) find(at time.Duration) (i int, found bool) {
	compare := func(b *bucket[T], at time.Duration) int { return cmp.Compare(b.at, at) }
	return slices.BinarySearchFunc(q.buckets, at, compare)
}

// First returns the value that is due first, with its time, which is [Never] if
// there is none.
func (q *Queue[T]) First() (value T, at time.Duration) {
	if len(q.buckets) == 0 {
		return value, Never
	}
	return q.buckets[0].ring.next.Value, q.buckets[0].at
}

// After returns t + d, or [Never] if that would overflow.
func After(t, d time.Duration) time.Duration { return t + min(d, Never-max(t, 0)) }

// Jitter returns the end of a pause that begins at t, made up to a tenth shorter
// but never longer. random picks one of four times in that tenth, which others
// share: waking the process costs more than most work does.
func Jitter(t, pause time.Duration, random uint32) time.Duration {
	const choices = 4
	step := pause / 10 / choices
	return After(t, pause).Truncate(step) - step*time.Duration(random%choices)
}
