package sqlprobe

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"reflect"
	"sync/atomic"
	"time"
)

// A pool is the application's pool, and what we have learned about it.
type pool struct {
	*sql.DB
	pgx    *pgxPool         // It is nil unless a pgxpool keeps the connections.
	direct driver.Connector // It opens connections beside the pool, and is nil if we have found no way.
	found  atomic.Int32     // It holds an engine.
}

func newPool(db *sql.DB) *pool {
	p := &pool{DB: db, direct: connectorOf(db)}
	if p.direct == nil {
		return p
	}
	p.recognise(reflect.ValueOf(db.Driver()))
	p.pgx = pgxPoolOf(reflect.ValueOf(p.direct), 0)
	if p.pgx != nil {
		p.direct = p.pgx.directConnector()
	}
	return p
}

func (p *pool) engine() engine { return engine(p.found.Load()) }

// recognise learns the engine from a driver or from one of its connections.
func (p *pool) recognise(value reflect.Value) {
	if p.engine() == unknownEngine {
		p.found.CompareAndSwap(int32(unknownEngine), int32(engineOf(value, 0)))
	}
}

// usage counts a pool's connections at one moment.
type usage struct {
	idle, inUse int
	limit       int   // It is zero if there is none.
	loans       int64 // It counts the connections handed out so far; only pgxpool tells.
}

func (u usage) open() int     { return u.idle + u.inUse }
func (u usage) hasRoom() bool { return u.limit == 0 || u.open() < u.limit }

// wouldConnect reports whether the pool would open a connection for the next caller.
func (u usage) wouldConnect() bool { return u.idle == 0 && u.hasRoom() }

func (p *pool) usage() usage {
	stats := p.Stats()
	if p.pgx == nil {
		return usage{idle: stats.Idle, inUse: stats.InUse, limit: stats.MaxOpenConnections}
	}
	use := p.pgx.usage() // It counts what database/sql keeps idle as in use.
	use.idle += stats.Idle
	use.inUse -= stats.Idle
	return use
}

// awaitReturn waits until the application gives a connection back, and reports whether
// it did. Only that tells connections that work from those that have leaked. It gives up
// after limit, or when none is open.
func (p *pool) awaitReturn(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	tick := time.NewTicker(time.Millisecond)
	defer tick.Stop()
	before := p.usage()
	for now := before; now.open() > 0; now = p.usage() {
		if now.idle > 0 || now.loans > before.loans {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-tick.C:
		}
	}
	return false
}

// beside returns a pool of our own, which logs in as the application's does.
func (p *pool) beside() *sql.DB {
	// The wrapper hides the connector's Close, which closing our pool would call.
	return sql.OpenDB(struct{ driver.Connector }{p.direct})
}

// discard closes conn for good. A pool beneath database/sql, as pgxpool is, does so only
// with a connection that is in a transaction.
func discard(ctx context.Context, conn *sql.Conn) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = conn.Raw(func(raw any) error { // database/sql gives it this type.
		if beginner, ok := raw.(driver.ConnBeginTx); ok {
			_, _ = beginner.BeginTx(ctx, driver.TxOptions{})
		}
		return driver.ErrBadConn
	})
}
