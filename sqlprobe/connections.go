package sqlprobe

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/usercode"
)

const (
	maxConnections = 8 // those that are stuck in the driver included
	closeLimit     = time.Second
)

// connections opens a checker's connections, counts them, and holds the one that
// is in use between attempts.
type connections struct {
	connector driver.Connector
	places    chan struct{}   // holds a value for each connection that is not closed yet
	open      context.Context // ends at close
	end       context.CancelFunc

	mu   sync.Mutex
	kept *connection
}

func newConnections(connector driver.Connector) *connections {
	open, end := context.WithCancel(context.Background())
	return &connections{connector: connector, places: make(chan struct{}, maxConnections), open: open, end: end}
}

// borrowed hides a connector's Close method, which sql.DB would call.
type borrowed struct{ driver.Connector }

func (cs *connections) connect(ctx context.Context) (*connection, error) {
	if err := acquire(ctx, cs.places); err != nil {
		if len(cs.places) < maxConnections {
			return nil, connectError(err)
		}
		return nil, fmt.Errorf("database went silent on %d connections, and the driver has given up on none; "+
			"set its connect and read timeouts: %w", maxConnections, err)
	}
	c := &connection{db: sql.OpenDB(borrowed{cs.connector}), opened: time.Now(), release: func() { <-cs.places }}
	err := c.do(ctx, func(ctx context.Context) (err error) {
		c.conn, err = c.db.Conn(ctx)
		return err
	})
	if err != nil {
		return nil, connectError(err)
	}
	return c, nil
}

// take hands over the connection that was kept, if there is one.
func (cs *connections) take() *connection {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.kept
	cs.kept = nil
	return c
}

func (cs *connections) keep(c *connection) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if cs.open.Err() != nil {
		go c.close()
		return
	}
	cs.kept = c
}

func (cs *connections) close() {
	cs.end()
	c := cs.take()
	if c == nil {
		return
	}
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.close()
	}()
	select {
	case <-closed:
	case <-time.After(closeLimit):
	}
}

// A connection has one owner at a time. Each has a sql.DB to itself, which adapts
// to whatever interfaces the driver has, and can be abandoned whole.
type connection struct {
	db       *sql.DB
	conn     *sql.Conn // nil until connected
	opened   time.Time
	refusing bool // the last answer was not true
	release  func()
}

// do calls the driver, and waits no longer than ctx lasts. After an error, the
// connection is no longer the caller's: it is closed once the driver returns.
func (c *connection) do(ctx context.Context, call health.CheckerFunc) error {
	result := make(chan error) // unbuffered, so that both sides know who has the connection
	go usercode.Run(func() error { return call(ctx) }, func(err error) {
		if err == nil {
			err = budget.Late(ctx)
		}
		select {
		case result <- err:
			if err == nil {
				return
			}
		case <-ctx.Done():
		}
		if errors.Is(err, health.ErrPanic) {
			c.conn = nil // the crash left it locked, so closing it would never return
		}
		c.close()
	})
	select {
	case err := <-result:
		if err == nil {
			return nil
		}
		return budget.Blame(ctx, err)
	case <-ctx.Done():
		return budget.Blame(ctx, ctx.Err())
	}
}

// close may block for as long as the driver likes.
func (c *connection) close() {
	usercode.Run(func() error {
		if c.conn != nil {
			_ = c.conn.Close() // fails if the driver has discarded it
		}
		return c.db.Close()
	}, func(error) { c.release() })
}

// acquire puts a value into a semaphore, unless ctx ends first.
func acquire(ctx context.Context, semaphore chan<- struct{}) error {
	if budget.Ended(ctx) == nil {
		select {
		case semaphore <- struct{}{}:
			return nil
		case <-ctx.Done():
		}
	}
	return budget.Blame(ctx, ctx.Err())
}
