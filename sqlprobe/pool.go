package sqlprobe

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/stuck"
)

// This file is one call: which of the pool's connections it asks, and what becomes of them.

const (
	sweepSize  = 64                     // connections, at most
	sweepPause = 5 * time.Second        // while all are known to give the wrong answer
	idleWait   = 100 * time.Millisecond // for a further connection, while some are held
	dialWait   = 10 * time.Second       // for a new one, while some are held
)

// examine asks one connection, or the next if that is dead.
func (c *Checker) examine(ctx context.Context) (err error) {
	worked, wrong := c.patient.Works(), false
	for range max(16, c.db.Stats().OpenConnections+1) {
		conn, refused := c.borrow(ctx, worked)
		if refused != nil {
			return refused
		}
		err = c.ask(ctx, conn)
		_ = conn.Close() // it goes back to the pool, which knows one that is dead
		if pool := c.db.Stats(); pool.Idle > 0 || pool.MaxOpenConnections > 0 {
			c.visible.Store(true)
		}
		if wrong = errors.As(err, new(wrongAnswer)); err == nil || wrong || errors.Is(err, stuck.ErrNoAnswer) {
			break
		}
	}
	if last := c.swept.Load(); err == nil && c.tainted.Load() || wrong && (worked || last == nil || time.Since(*last) >= sweepPause) {
		return c.sweep(ctx, err, worked)
	}
	return err
}

// sweep goes through the idle connections and a new one, since a pool keeps those to a primary
// that has been demoted. It closes the wrong ones only if there are better to be had.
func (c *Checker) sweep(ctx context.Context, verdict error, worked bool) error {
	var good, wrong []*sql.Conn // are held, since a pool hands out the same one again
	defer func() {
		for _, conn := range append(good, wrong...) {
			_ = conn.Close()
		}
	}()
	found := verdict
	for isNew := false; len(good)+len(wrong) < sweepSize && (!isNew || len(good) > 0); {
		pool, wait := c.db.Stats(), idleWait
		isNew = c.visible.Load() && pool.Idle == 0 && (pool.MaxOpenConnections == 0 || pool.OpenConnections < pool.MaxOpenConnections)
		if isNew && len(good) > 0 || pool.Idle == 0 && c.refused.Load().recent() != nil {
			break
		} else if isNew {
			wait = dialWait
		}
		conn, err := c.take(ctx, wait)
		if errors.Is(err, context.DeadlineExceeded) && !isNew && len(good) == 0 && len(wrong) > 0 { // the pool is full
			discard(ctx, wrong[0])
			wrong, isNew = wrong[1:], true
			conn, err = c.take(ctx, dialWait)
		}
		if err != nil {
			break
		}
		if err = c.ask(ctx, conn); err == nil {
			good = append(good, conn)
		} else if errors.As(err, new(wrongAnswer)) {
			wrong, found = append(wrong, conn), err
		} else {
			_ = conn.Close()
			break
		}
	}
	now := time.Now()
	c.swept.Store(&now)
	again := c.tainted.Swap(found != nil) && found != nil && worked
	if len(good) == 0 {
		return verdict
	}
	for _, conn := range wrong {
		discard(ctx, conn)
	}
	if again {
		return fmt.Errorf("the pool keeps connections of which this is true: %w", found)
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

// take waits that long for a connection, and notes a refusal.
func (c *Checker) take(ctx context.Context, wait time.Duration) (*sql.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	conn, err := c.db.Conn(ctx)
	if err == nil {
		return conn, nil
	}
	if err = connectError(cmp.Or(ctx.Err(), err)); errors.As(err, new(noNewConnection)) {
		c.refused.Store(&refusal{err, time.Now()})
	}
	return nil, err
}

// borrow is take for as long as the call lasts. If no new connection can be had, it looks at the open ones.
func (c *Checker) borrow(ctx context.Context, worked bool) (conn *sql.Conn, err error) {
	pool := c.db.Stats()
	if err = c.refused.Load().recent(); err == nil || pool.Idle > 0 || pool.OpenConnections == 0 {
		conn, err = c.take(ctx, budget.Left(ctx))
		// A pool that we cannot see into may have one that is in use just now.
		for try := 0; try < 3 && worked && !c.visible.Load() && errors.As(err, new(noNewConnection)) && pause(ctx, 200*time.Millisecond); try++ {
			conn, err = c.take(ctx, budget.Left(ctx))
		}
	}
	// Only a connection that comes back tells those that work from those that have leaked.
	for began := time.Now(); err != nil && c.db.Stats().OpenConnections > 0; {
		switch {
		case c.db.Stats().Idle > 0:
			return nil, health.Degraded(fmt.Errorf("open connections work, but: %w", err))
		case !errors.As(err, new(noNewConnection)) && time.Since(began) > time.Second:
			return nil, err
		case !pause(ctx, time.Millisecond):
			return nil, stuck.ErrNoAnswer
		}
	}
	return conn, err
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (c *Checker) ask(ctx context.Context, conn *sql.Conn) error {
	ctx, done := c.patient.Hold(ctx)
	defer done()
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
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = conn.Raw(func(raw any) error { // any: as database/sql has it
		if beginner, ok := raw.(driver.ConnBeginTx); ok {
			_, _ = beginner.BeginTx(ctx, driver.TxOptions{})
		}
		return driver.ErrBadConn
	})
}
