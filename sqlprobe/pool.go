package sqlprobe

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/stuck"
)

// This file is one call: which of the pool's connections it asks, and what becomes of them.

const (
	sweepSize = 16                    // connections, at least, since a pool may not tell how many it has
	idleWait  = 50 * time.Millisecond // for a further connection, while some are held
	briefHold = time.Second           // of a connection, while another call holds one
)

// examine asks one connection. If that is dead, it asks the next. If its answer is wrong, it
// goes through the idle ones: a pool keeps its connections to a primary that has been demoted.
func (c *Checker) examine(ctx context.Context) error {
	wasTainted, worked := c.tainted.Load(), c.patient.Works()
	var good []*sql.Conn // are held, since a pool hands out the same one again
	var bad, wrong error
	defer func() {
		for _, conn := range good {
			_ = conn.Close() // it only goes back to the pool
		}
	}()
	for range max(sweepSize, c.db.Stats().OpenConnections+1) {
		conn, err := c.borrow(ctx, len(good) > 0, worked)
		if err != nil && len(good) > 0 {
			break
		} else if err != nil {
			return err
		}
		if err = c.ask(ctx, conn); err == nil && wrong == nil && !wasTainted {
			_ = conn.Close()
			c.opaque.Store(c.db.Stats().OpenConnections == 0)
			return nil
		} else if err == nil {
			good = append(good, conn)
			continue
		}
		discard(ctx, conn)
		if bad = err; errors.As(err, new(wrongAnswer)) {
			wrong = err
			c.tainted.Store(true)
		}
		// A fault that is known costs the pool one connection for each attempt.
		if errors.Is(err, stuck.ErrNoAnswer) || len(good) == 0 && wasTainted && !worked {
			return err
		}
	}
	switch c.tainted.Store(wrong != nil); {
	case len(good) == 0:
		return bad
	case wrong != nil && wasTainted && worked:
		return fmt.Errorf("the pool keeps connections of which this is true: %w", wrong)
	}
	return nil
}

// A refusal is a server's, of a new connection. Those that are open may work all the same.
type refusal struct {
	err error
	at  time.Time
}

func (r *refusal) recent() error {
	if r == nil || time.Since(r.at) >= loginPause {
		return nil
	}
	return r.err
}

// borrow takes a connection. extra says that it is wanted only if it is to hand.
func (c *Checker) borrow(ctx context.Context, extra, worked bool) (*sql.Conn, error) {
	refused, pool := c.refused.Load().recent(), c.db.Stats()
	if extra {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, idleWait)
		defer cancel()
	}
	if refused == nil || pool.Idle > 0 || pool.OpenConnections == 0 {
		for try := 1; ; try++ {
			conn, err := c.db.Conn(ctx)
			if err == nil {
				return conn, nil
			}
			if refused = connectError(err); !errors.As(refused, new(noNewConnection)) {
				return nil, refused
			}
			c.refused.Store(&refusal{refused, time.Now()})
			// Such a pool may have a connection that is in use just now.
			if !worked || !c.opaque.Load() || try == 4 || !pause(ctx, 200*time.Millisecond) {
				break
			}
		}
	}
	// Only a connection that comes back tells those that work from those that have leaked.
	for pool = c.db.Stats(); pool.OpenConnections > 0; pool = c.db.Stats() {
		if pool.Idle > 0 {
			return nil, health.Degraded(fmt.Errorf("open connections work, but the %w", refused))
		}
		if !pause(ctx, time.Millisecond) {
			return nil, stuck.ErrNoAnswer
		}
	}
	return nil, refused
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// ask holds conn for long only if no other call does, so that they never crowd the application out.
func (c *Checker) ask(ctx context.Context, conn *sql.Conn) error {
	limit := c.cfg.MaxWait
	if c.asking.Add(1) > 1 {
		limit = briefHold
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	left := context.AfterFunc(ctx, func() { c.asking.Add(-1) })
	defer func() {
		if left() {
			c.asking.Add(-1)
		}
		cancel()
	}()

	query, answer := c.cfg.Query, sql.NullBool{}
	err := conn.Raw(func(raw any) error { // any: as database/sql has it
		if _, pings := raw.(driver.Pinger); !pings && query == "" {
			query = "SELECT 1" // its ping would send nothing
		}
		return nil
	})
	if err == nil && query == "" {
		answer.Bool, err = true, conn.PingContext(ctx)
	} else if err == nil {
		err = conn.QueryRowContext(ctx, query).Scan(&answer)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return stuck.ErrNoAnswer
	case err != nil && !errors.Is(err, sql.ErrNoRows):
		return queryError(query, err)
	case answer.Bool:
		return nil
	case !answer.Valid:
		return wrongAnswer{health.WithReason(errors.New("query gave NULL or no row, want true"), "wrong answer")}
	case query == PostgresWritable, query == MySQLWritable:
		return wrongAnswer{health.WithReason(errors.New("database does not accept writes: it is a standby, read-only, or outside its cluster"), "read-only")}
	}
	return wrongAnswer{health.WithReason(errors.New("query gave false"), "wrong answer")}
}

// discard closes conn for good. A pool beneath database/sql, as pgxpool is, does so only
// with one that is in a transaction.
func discard(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(ctx, briefHold)
	defer cancel()
	_ = conn.Raw(func(raw any) error { // any: as database/sql has it
		if beginner, ok := raw.(driver.ConnBeginTx); ok {
			_, _ = beginner.BeginTx(ctx, driver.TxOptions{})
		}
		return driver.ErrBadConn
	})
}
