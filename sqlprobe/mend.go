package sqlprobe

import (
	"context"
	"database/sql"
	"fmt"
	"time"
)

// This file replaces connections that give the wrong answer. A pool keeps those to a
// primary that has been demoted, since they are alive.

const (
	sweepSize    = 64                     // It is the most connections that one sweep asks.
	comparePause = 5 * time.Second        // It is the least time between comparisons while the check fails.
	queueWait    = 100 * time.Millisecond // It limits the wait for a further connection while a sweep holds some.
)

// mend asks a new connection, and sweeps the pool only if that gives the right answer.
// verdict is what the pool's own connection gave. It returns the verdict afterwards.
func (c *Checker) mend(ctx context.Context, verdict error, worked bool) error {
	wasTainted := c.tainted.Swap(false)
	if !c.mayCompare(verdict, worked) {
		return verdict
	}
	now := time.Now()
	c.compared.Store(&now)
	if err := c.askNewConnection(ctx, c.cfg.Query); err != nil {
		_ = c.logins.note(err) // The verdict is on the pool's connections.
		return verdict
	}
	c.logins.passed(true)

	asked, wrong := c.sweep(ctx)
	c.tainted.Store(wrong != nil)
	switch {
	case asked == 0:
		return verdict
	case wrong != nil && wasTainted && worked:
		return fmt.Errorf("the pool keeps connections of which this is true: %w", wrong)
	}
	return nil
}

// mayCompare reports whether we can afford a login for a comparison.
func (c *Checker) mayCompare(verdict error, worked bool) bool {
	if c.pool.direct == nil || c.logins.recentRefusal() != nil {
		return false
	}
	if worked {
		return true
	}
	last := c.compared.Load()
	isDue := last == nil || time.Since(*last) >= comparePause
	return isDue && !faultIn(verdict).mayBeLogin
}

// sweep asks the pool's connections, and closes those that give the wrong answer. It asks
// each afresh, so that a fault which has passed meanwhile costs none. It returns how many
// answered, and the last wrong answer.
func (c *Checker) sweep(ctx context.Context) (asked int, wrong error) {
	var held []*sql.Conn // A pool would hand out the same connection again.
	defer func() {
		for _, conn := range held {
			_ = conn.Close()
		}
	}()
	open := max(c.pool.usage().open(), 1)
	for range min(open, sweepSize) {
		wait := dialWait
		if len(held) > 0 && c.pool.usage().idle == 0 {
			wait = queueWait
		}
		conn, err := c.take(ctx, c.pool.DB, wait)
		if err != nil {
			_ = c.logins.note(err)
			break
		}
		err = c.ask(ctx, conn, c.cfg.Query)
		switch {
		case err == nil:
			held = append(held, conn)
		case faultIn(err).isAnswer():
			wrong = err
			discard(ctx, conn)
		default:
			_ = conn.Close()
			return asked, wrong
		}
		asked++
	}
	return asked, wrong
}
