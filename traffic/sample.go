package traffic

import (
	"time"

	"github.com/health/health"
	"github.com/health/health/witness"
)

// This file moves outcomes from the counters into the history, which gives them their time.

const (
	sampleEvery = time.Second
	sampleGap   = 200 * time.Millisecond // at least, however often peers ask
)

// keepSampling takes a sample each second until the attempt after this one is overdue.
func (c *Checker) keepSampling(reg *health.Registry, check health.Check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampleUntil = time.Now().Add(check.Interval).Add(2 * check.Timeout)
	if reg == nil || c.sampling {
		return
	}
	c.sampling = true
	var timer *time.Timer
	timer = time.AfterFunc(sampleEvery, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		now := time.Now()
		c.sampleLocked(now)
		if c.sampling = now.Before(c.sampleUntil) && !reg.IsClosed(); c.sampling {
			timer.Reset(sampleEvery)
		}
	})
}

func (c *Checker) sampleLocked(now time.Time) {
	fresh := c.counters.take()
	closed := c.arriving.Swap(new(cohort))
	closed.closed = now
	c.waiting = append(c.waiting, closed)
	for len(c.waiting) > 0 && now.Sub(c.waiting[0].closed) >= c.cfg.HangAfter {
		fresh[hung] += c.waiting[0].waiting.count()
		fresh[worked] += c.waiting[0].answering.count() // a stream, which may not end for hours
		c.waiting = c.waiting[1:]
	}
	c.history.add(fresh, now)
	for l, known := range c.failing {
		c.failing[l] = c.history.failingSince(lens(l), known)
	}
}

// evidence is what peers are told.
func (c *Checker) evidence(l lens) witness.Evidence {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if now.Sub(c.history.sampled) >= sampleGap {
		c.sampleLocked(now)
	}
	if now.Before(c.blamedUntil) {
		return witness.Evidence{Since: now, Fails: true, Leaving: true}
	}
	evidence := c.history.evidence(l)
	evidence.Leaving = evidence.Fails && !c.failing[l].IsZero()
	return evidence
}
