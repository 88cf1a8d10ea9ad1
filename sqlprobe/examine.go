package sqlprobe

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file is one call: it borrows a connection, asks it, and acts on the answer.

// dialWait limits the wait for a connection that the verdict does not depend on.
const dialWait = 10 * time.Second

// examine returns the verdict on the pool.
func (c *Checker) examine(ctx context.Context) error {
	calls := c.calls.Add(1)
	defer c.calls.Add(-1)
	if calls > 1 && c.keepsConnections() {
		// The earlier call will not be interrupted, so further ones could crowd the application out.
		return checkkit.ErrNoAnswer
	}
	worked := c.patient.Works()
	for untried := c.pool.usage().open(); ; untried-- {
		before := c.pool.usage()
		conn, err := c.borrow(ctx, worked)
		if err != nil {
			return err
		}
		dropped, err := c.askAndReturn(ctx, conn)

		found := finding{
			err:     err,
			engine:  c.pool.engine(),
			keep:    c.keepsConnections(),
			isNew:   before.wouldConnect(),
			others:  untried > 0,
			dropped: dropped,
			worked:  worked,
			tainted: c.tainted.Load(),
		}
		switch decide(found) {
		case askNext:
			continue
		case watchOthers:
			return c.watchOpenConnections(ctx, c.logins.note(err))
		case pass:
			c.logins.passed(before.open() == 0)
			return c.watchLogins(ctx)
		case compareWithNew:
			return c.logins.note(c.mend(ctx, err, worked))
		case report:
			return c.logins.note(err)
		}
	}
}

// keepsConnections reports whether a connection may hold what a new one would lack: an
// in-memory database, or its PRAGMAs. A pool of one is how such a database is used, so
// that is enough for a driver that we do not know.
func (c *Checker) keepsConnections() bool {
	engine := c.pool.engine()
	if engine != unknownEngine {
		return engine == embedded
	}
	return !c.asksForWrites() && c.pool.usage().limit == 1
}

func (c *Checker) asksForWrites() bool {
	return c.cfg.Query == PostgresWritable || c.cfg.Query == MySQLWritable
}

// borrow takes a connection from the pool. If it gets none, its error is the verdict.
func (c *Checker) borrow(ctx context.Context, worked bool) (*sql.Conn, error) {
	use := c.pool.usage()
	wouldGrow := use.inUse > 0 && use.wouldConnect()
	if wouldGrow && c.pool.engine() == embedded {
		// A connection that we made the pool open would reach the application without its
		// data or settings. So we wait, unless the application keeps its own for good.
		limit := time.Second
		if worked {
			limit = c.cfg.MaxWait / 2
		}
		c.pool.awaitReturn(ctx, limit)
	}

	if refusal := c.logins.recentRefusal(); refusal != nil && wouldGrow {
		return nil, c.watchOpenConnections(ctx, refusal)
	}
	conn, err := c.take(ctx, c.pool.DB, checkkit.TimeLeft(ctx))
	if err == nil {
		return conn, nil
	}
	err = c.logins.note(err)
	// database/sql connects after two dead connections, although more may be idle. Those
	// are then no sign that the pool works.
	metDeadOnes := use.idle >= 2 && c.pool.usage().open() <= use.open()-2
	if metDeadOnes {
		return nil, err
	}
	return nil, c.watchOpenConnections(ctx, err)
}

// watchOpenConnections gives the verdict when no new connection can be had. That is only a
// warning if the application has open ones, and gives them back.
func (c *Checker) watchOpenConnections(ctx context.Context, refusal error) error {
	// A server that refuses is there, so its open connections deserve all our patience.
	limit := time.Second
	if faultIn(refusal).mayBeRefusal() {
		limit = checkkit.TimeLeft(ctx)
	}
	switch {
	case c.pool.awaitReturn(ctx, limit):
		return health.Degraded(noNewConnection(refusal))
	case checkkit.Ended(ctx) != nil:
		return checkkit.ErrNoAnswer
	}
	return refusal
}

// take waits that long for a connection from db.
func (c *Checker) take(ctx context.Context, db *sql.DB, wait time.Duration) (*sql.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	conn, err := db.Conn(ctx)
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, checkkit.ErrNoAnswer
	}
	return nil, connectError(cmp.Or(ctx.Err(), err), c.pool.engine())
}

// askAndReturn asks conn, and gives it back. It reports whether the pool then dropped it.
func (c *Checker) askAndReturn(ctx context.Context, conn *sql.Conn) (dropped bool, err error) {
	before := c.pool.usage().open()
	err = c.ask(ctx, conn, c.cfg.Query)
	_ = conn.Close()
	return c.pool.usage().open() < before, err
}

// ask runs query on conn, or pings it if query is empty.
func (c *Checker) ask(ctx context.Context, conn *sql.Conn, query string) error {
	err := conn.Raw(func(raw any) error { // database/sql gives it this type.
		c.pool.recognise(reflect.ValueOf(raw))
		if _, pings := raw.(driver.Pinger); !pings && query == "" {
			query = "SELECT 1" // Its ping would send nothing.
		}
		return nil
	})
	if err != nil {
		return queryError(query, err, c.pool.engine())
	}

	ctx, done := c.patient.Hold(ctx)
	defer done()
	if c.keepsConnections() {
		ctx = context.WithoutCancel(ctx) // Many drivers give up a connection that was interrupted.
	}
	answer := sql.NullBool{Bool: true, Valid: true}
	if query == "" {
		err = conn.PingContext(ctx)
	} else {
		err = conn.QueryRowContext(ctx, query).Scan(&answer)
	}

	switch {
	case err != nil && ctx.Err() != nil:
		return checkkit.ErrNoAnswer
	case errors.Is(err, sql.ErrNoRows), err == nil && !answer.Valid:
		return wrongAnswerError("query gave NULL or no row, want true", "wrong answer")
	case err != nil:
		return queryError(query, err, c.pool.engine())
	case answer.Bool:
		return nil
	case c.asksForWrites():
		return wrongAnswerError(
			"database does not accept writes: it is a standby, read-only, or outside its cluster", "read-only")
	}
	return wrongAnswerError("query gave false", "wrong answer")
}

// watchLogins follows a pass. Open connections outlive a change of password, so now and
// then it tries a login. It returns a warning if the last such trial has failed.
func (c *Checker) watchLogins(ctx context.Context) error {
	canLogIn := c.pool.engine() != embedded && c.pool.direct != nil
	if !canLogIn || !c.logins.claimTrial() {
		return c.logins.trialWarning()
	}
	err := c.askNewConnection(ctx, "")
	switch {
	case err == nil:
		c.logins.passed(true)
	case checkkit.Ended(ctx) == nil && !errors.Is(err, checkkit.ErrNoAnswer):
		c.logins.trialFailed(err)
	}
	return c.logins.trialWarning()
}

// askNewConnection opens a connection beside the pool, asks it, and closes it.
func (c *Checker) askNewConnection(ctx context.Context, query string) error {
	db := c.pool.beside()
	defer db.Close()
	conn, err := c.take(ctx, db, dialWait)
	if err != nil {
		return err
	}
	defer conn.Close()
	return c.ask(ctx, conn, query)
}
