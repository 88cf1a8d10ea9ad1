// Package sqlprobe checks a database through any database/sql driver.
//
// A ping through the application's pool waits behind the application's queries,
// so it takes every busy replica out at once, and it passes on a standby that
// refuses writes. A [Checker] has a connection of its own, and can ask a
// question:
//
//	db := sql.OpenDB(connector)
//	probe := sqlprobe.New(connector, sqlprobe.Config{Query: sqlprobe.PostgresWritable, Pool: db.Stats})
//	defer probe.Close()
//
// The package links no driver.
package sqlprobe

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/validate"
)

// Queries that give true while a server accepts writes. They write nothing, so
// they do not notice a full disk or a missing privilege.
const (
	PostgresWritable = "SELECT NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off'"

	// MySQLWritable is for MariaDB too.
	MySQLWritable = "SELECT CONCAT(@@global.read_only) IN ('0', 'OFF') AND CONCAT(@@global.innodb_read_only) IN ('0', 'OFF')"
)

// Config configures a [Checker]. The zero value pings.
type Config struct {
	// Query must give one column, which is true or 1 in the first row. Empty
	// means a ping.
	Query string

	// Pool describes the application's pool: pass the Stats method of its sql.DB.
	// The check warns while InUse has reached MaxOpenConnections. Nil means that no
	// pool is watched.
	Pool func() sql.DBStats

	// Renew is the age at which the connection is replaced. Only a new connection
	// shows that a password has changed, or that a name leads to another server.
	// Zero means 20s, so that all replicas see such a change before a witness
	// settles on it as the fault of the first.
	Renew time.Duration
}

// A Checker keeps one connection to a database. When a driver ignores its context
// on a silent connection, the Checker leaves that one behind and opens another. It
// holds 8 at most. It is safe for concurrent use; attempts take turns.
type Checker struct {
	cfg   Config
	conns *connections
	turn  chan struct{} // holds a value during an attempt
}

// New returns a checker that connects with connector, which is best the one that
// the application gives to [sql.OpenDB]. It does not connect before the first
// attempt.
func New(connector driver.Connector, cfg Config) *Checker {
	cfg.Query = strings.TrimSpace(cfg.Query)
	cfg.Renew = cmp.Or(cfg.Renew, 20*time.Second)
	return &Checker{cfg: cfg, conns: newConnections(connector), turn: make(chan struct{}, 1)}
}

// Validate reports a missing connector, or a wrong Renew.
func (c *Checker) Validate() error {
	if c.conns == nil || validate.IsNil(c.conns.connector) {
		return errors.New("sqlprobe: the connector is nil")
	}
	return validate.Wait("sqlprobe: Renew", c.cfg.Renew)
}

// Check pings, or runs the query. It returns by ctx's deadline, whatever the driver does.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	if c.conns.open.Err() != nil {
		return errClosed
	}
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	defer context.AfterFunc(c.conns.open, cancel)()

	err := c.attempt(ctx)
	switch {
	case c.conns.open.Err() != nil:
		return errClosed
	case err != nil:
		return err
	}
	return c.saturation()
}

// Close ends an attempt that is under way, and closes the connection, for which
// it waits a second at most. It leaves the connector open. Later attempts fail,
// so close the registry first. The error is always nil.
func (c *Checker) Close() error {
	if c.conns != nil {
		c.conns.close()
	}
	return nil
}

// renewRefusing is the most that Renew can be while the query does not give true.
// After a failover, only a new connection reaches the new primary.
const renewRefusing = 5 * time.Second

func (c *Checker) attempt(ctx context.Context) error {
	if err := acquire(ctx, c.turn); err != nil {
		return fmt.Errorf("waiting to ask the database: %w", err)
	}
	defer func() { <-c.turn }()

	old := c.conns.take()
	if old != nil && !c.due(old) {
		// A restart or an idle limit may have ended the connection, which says
		// nothing about the database as it is now.
		if kept, err := c.ask(ctx, old); kept || budget.Ended(ctx) != nil || errors.Is(err, health.ErrPanic) {
			return err
		}
		old = nil
	}
	// The old connection stays until there is a new one, since a full server would
	// give its place to someone else.
	fresh, err := c.conns.connect(ctx)
	if old != nil && errors.Is(err, errFull) {
		if _, askErr := c.ask(ctx, old); askErr != nil {
			return askErr
		}
		return health.Degraded(fmt.Errorf("open connections work, but the %w", err))
	}
	if old != nil {
		go old.close()
	}
	if err != nil {
		return err
	}
	_, err = c.ask(ctx, fresh)
	return err
}

func (c *Checker) due(conn *connection) bool {
	age := time.Since(conn.opened)
	return age >= c.cfg.Renew || conn.refusing && age >= renewRefusing
}

// ask uses conn, and keeps it for the next attempt if the server has answered.
func (c *Checker) ask(ctx context.Context, conn *connection) (kept bool, err error) {
	what := "query"
	if c.cfg.Query == "" {
		what = "ping"
	}
	var answer sql.NullBool
	err = conn.do(ctx, func(ctx context.Context) error {
		if c.cfg.Query == "" {
			answer = sql.NullBool{Bool: true, Valid: true}
			return conn.conn.PingContext(ctx)
		}
		if err := conn.conn.QueryRowContext(ctx, c.cfg.Query).Scan(&answer); !errors.Is(err, sql.ErrNoRows) {
			return err
		}
		return nil
	})
	switch {
	case errors.Is(err, health.ErrTimeout):
		return false, fmt.Errorf("database did not answer the %s: %w", what, err)
	case err != nil:
		return false, outcome.OrReason(fmt.Errorf("%s failed: %w", what, withoutDSN(err)), what+" failed")
	}
	conn.refusing = !answer.Bool
	c.conns.keep(conn)
	return true, c.judge(answer)
}

func (c *Checker) judge(answer sql.NullBool) error {
	switch {
	case answer.Bool:
		return nil
	case !answer.Valid:
		return health.WithReason(errors.New("query gave NULL or no row, want true"), "wrong answer")
	case c.cfg.Query == PostgresWritable, c.cfg.Query == MySQLWritable:
		return health.WithReason(errors.New("database does not accept writes: it is a standby, or read-only"), "read-only")
	}
	return health.WithReason(errors.New("query gave false"), "wrong answer")
}

func (c *Checker) saturation() error {
	if c.cfg.Pool == nil {
		return nil
	}
	if pool := c.cfg.Pool(); pool.MaxOpenConnections > 0 && pool.InUse >= pool.MaxOpenConnections {
		return health.Degraded(health.WithReason(fmt.Errorf("database answers, but the application's pool is saturated: %d of %d connections in use",
			pool.InUse, pool.MaxOpenConnections), "pool is busy"))
	}
	return nil
}
