package service

import (
	"sync"
	"sync/atomic"
	"time"
)

// This file has the needs checked after a failure. Only a look that begins after the failure can
// tell a bad message from an outage, so calls that fail together wait for the same next one.
//
// Looks are paid for by time and by good messages. So a few bad messages among many never wait,
// while a consumer in which everything fails can neither flood its needs with checks nor race
// through the queue.

const (
	// One look is earned in each lookGap, and one by every successesPerLook good messages.
	lookGap          = 100 * time.Millisecond
	successesPerLook = 20

	// savedLooks is how many can be saved up.
	savedLooks = 40
)

// A lookout makes one look at a time.
type lookout struct {
	recheck   func()
	successes atomic.Int64 // These have come since the last look.

	mu        sync.Mutex
	wanted    chan struct{} // It is closed after the next look, and is nil if nobody waits for one.
	isLooking bool

	// Only the goroutine that looks uses these.
	saved    float64
	lastLook time.Time
}

func (l *lookout) earn() { l.successes.Add(1) }

// next returns a channel that is closed at the end of a look which has yet to begin.
func (l *lookout) next() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted == nil {
		l.wanted = make(chan struct{})
	}
	if !l.isLooking {
		l.isLooking = true
		go l.lookWhileWanted()
	}
	return l.wanted
}

func (l *lookout) lookWhileWanted() {
	for isWanted := true; isWanted; {
		time.Sleep(l.pay(time.Now()))

		l.mu.Lock()
		done := l.wanted
		l.wanted = nil
		l.mu.Unlock()

		l.recheck()
		close(done)

		l.mu.Lock()
		isWanted = l.wanted != nil
		l.isLooking = isWanted
		l.mu.Unlock()
	}
}

// pay spends one look, and returns how long it takes until that has been earned.
func (l *lookout) pay(now time.Time) time.Duration {
	byTime := float64(now.Sub(l.lastLook)) / float64(lookGap)
	byWork := float64(l.successes.Swap(0)) / successesPerLook
	l.saved = min(l.saved+byTime+byWork, savedLooks) - 1
	l.lastLook = now
	return time.Duration(max(-l.saved, 0) * float64(lookGap))
}
