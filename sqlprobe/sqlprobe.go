// Package sqlprobe checks a database through the application's own pool, so that its
// verdict is that of the application's queries:
//
//	probe := sqlprobe.New(db, sqlprobe.Config{Query: sqlprobe.PostgresWritable})
//
// An error is a failure. No answer is only a warning, since the pool may be busy, until
// nothing has answered for MaxWait. The package links no driver.
//
// Every two minutes the checker also logs in beside the pool, and warns if that fails, since
// open connections outlive a change of password. It never closes or interrupts a connection
// to an embedded database such as SQLite, which may hold the data.
package sqlprobe

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/health/health/checkkit"
)

// Queries that give true while a server accepts writes. They write nothing, so
// they do not notice a full disk or a missing privilege.
const (
	PostgresWritable = "SELECT NOT pg_is_in_recovery() AND current_setting('transaction_read_only') = 'off'"

	// MySQLWritable is for MariaDB too. Each server runs only the comment that is meant for it.
	MySQLWritable = "SELECT CONCAT(@@global.read_only) IN ('0', 'OFF')" +
		" AND CONCAT(@@global.innodb_read_only) IN ('0', 'OFF')" +
		" /*!50720 AND NOT @@global.transaction_read_only AND NOT @@session.transaction_read_only */" +
		" /*M! AND NOT @@global.tx_read_only AND NOT @@session.tx_read_only AND NOT (@@wsrep_on AND EXISTS" +
		" (SELECT 1 FROM information_schema.global_status" +
		" WHERE variable_name = 'WSREP_READY' AND variable_value = 'OFF')) */"
)

// Config configures a [Checker]. The zero value pings.
type Config struct {
	// Query must give one column, which is true or 1 in the first row. A connection to
	// a server that gives anything else is closed, if a new one gives true. Empty means a ping.
	Query string

	// MaxWait is how long the pool may serve nobody. Zero means 30s.
	MaxWait time.Duration
}

// A Checker borrows a connection for each attempt. It is safe for concurrent use.
type Checker struct {
	pool    *pool // It is nil if New was given none.
	cfg     Config
	patient checkkit.Patient
	open    context.Context // It ends at Close.
	close   context.CancelFunc

	logins   logins
	calls    atomic.Int32              // It counts the calls that are under way.
	tainted  atomic.Bool               // The last sweep met a wrong answer.
	compared atomic.Pointer[time.Time] // It is when a wrong answer last made us ask a new connection.
}

// New returns a checker of the application's pool; for pgxpool, use stdlib.OpenDBFromPool.
func New(db *sql.DB, cfg Config) *Checker {
	cfg.Query = strings.TrimSpace(cfg.Query)
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 30*time.Second)
	c := &Checker{cfg: cfg}
	if db != nil {
		c.pool = newPool(db)
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c
}

// Validate reports every mistake in the arguments of New.
func (c *Checker) Validate() error {
	err := checkkit.ValidateWait("sqlprobe: MaxWait", c.cfg.MaxWait)
	if c.pool == nil {
		err = errors.Join(errors.New("sqlprobe: the pool is nil"), err)
	}
	return err
}

// Check pings, or runs the query. It returns by ctx's deadline, whatever the driver does.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	return c.patient.Ask(ctx, c.cfg.MaxWait, c.describe, c.examineUnlessClosed)
}

// examineUnlessClosed is examine, cut short by Close.
func (c *Checker) examineUnlessClosed(ctx context.Context) error {
	if c.open.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stopWatching := context.AfterFunc(c.open, cancel)
	defer stopWatching()

	err := c.examine(ctx)
	if c.open.Err() != nil {
		return errClosed
	}
	return err
}

// Close ends the calls that have outlived their attempts, as closing the registry does. It
// leaves the pool open. Later attempts fail. The error is always nil.
func (c *Checker) Close() error {
	if c.close != nil {
		c.close()
	}
	return nil
}

// describe names the database, and what we know of its pool, for the error that it is silent.
func (c *Checker) describe() string {
	text := "database"
	if use := c.pool.usage(); use.limit > 0 {
		text += fmt.Sprintf(", with %d of the pool's %d connections in use,", use.inUse, use.limit)
	}
	if err := c.logins.recentRefusal(); err != nil {
		text += fmt.Sprintf(" (%v)", err)
	}
	return text
}
