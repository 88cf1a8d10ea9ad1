package health

import "time"

// A clock tells the time that grace windows count: it stands still in a pause.
type clock struct {
	pausedAt time.Time // zero unless paused
}

func (c *clock) paused() bool { return !c.pausedAt.IsZero() }

func (c *clock) counted(now time.Time) time.Time {
	if c.paused() {
		return c.pausedAt
	}
	return now
}

// A span is a pause.
type span struct {
	from, to time.Time
	attempts uint64 // that the check had ended by then
}

// The last pause travels in each attempt's context, so that it reaches a
// Heartbeat even through a checker that wraps it.
type lastPauseKey struct{}
