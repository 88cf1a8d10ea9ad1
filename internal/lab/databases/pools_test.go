package databases

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

// An app is a pool, and what an application does with it.
type app struct {
	t  *testing.T
	db *sql.DB
}

// An open makes one driver's pool of that size.
type open func(t *testing.T, dsn string, size int) app

func openWith(driver string) open {
	return func(t *testing.T, dsn string, size int) app {
		db, err := sql.Open(driver, dsn)
		require.NoError(t, err)
		db.SetMaxOpenConns(size)
		db.SetMaxIdleConns(size)
		t.Cleanup(func() { go func() { _ = db.Close() }() }) // a connection may be silent
		return app{t, db}
	}
}

func openPgxpool(t *testing.T, dsn string, size int) app {
	config, err := pgxpool.ParseConfig(dsn)
	require.NoError(t, err)
	config.MaxConns, config.ConnConfig.DefaultQueryExecMode = int32(size), pgx.QueryExecModeExec
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	db := stdlib.OpenDBFromPool(pool)
	t.Cleanup(func() {
		go func() { // a connection may be silent
			_ = db.Close()
			pool.Close()
		}()
	})
	return app{t, db}
}

var drivers = map[string]open{"pgx": openWith("pgx"), "pq": openWith("postgres"), "pgxpool": openPgxpool}

func eachDriver(t *testing.T, test func(*testing.T, *lab.Postgres, open)) {
	t.Parallel()
	for name, open := range drivers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pg := lab.StartPostgres(t)
			_, err := openWith("pgx")(t, lab.PostgresURL(pg.Addr), 0).db.Exec("CREATE TABLE orders (id int)")
			require.NoError(t, err)
			pg.Exec(dropConnections)
			test(t, pg, open)
		})
	}
}

const (
	insert          = "INSERT INTO orders VALUES (1)"
	dropConnections = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE usename = 'app'"
)

func (a app) probe(query string, maxWait time.Duration) *sqlprobe.Checker {
	probe := sqlprobe.New(a.db, sqlprobe.Config{Query: query, MaxWait: maxWait})
	a.t.Cleanup(func() { _ = probe.Close() })
	return probe
}

func (a app) writer() *sqlprobe.Checker { return a.probe(sqlprobe.PostgresWritable, 0) }

// hold takes n connections from the pool.
func (a app) hold(n int) (conns []*sql.Conn, release func()) {
	for range n {
		conn, err := a.db.Conn(context.Background())
		require.NoError(a.t, err)
		conns = append(conns, conn)
	}
	return conns, func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}

// failures runs a statement on n connections at once.
func (a app) failures(n int, statement string) (failed int) {
	conns, release := a.hold(n)
	defer release()
	for _, conn := range conns {
		if _, err := conn.ExecContext(a.t.Context(), statement); err != nil {
			failed++
		}
	}
	return failed
}

// gets reports whether a statement succeeds soon.
func (a app) gets(statement string) bool {
	result := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), brief)
		defer cancel()
		_, err := a.db.ExecContext(ctx, statement)
		result <- err
	}()
	select {
	case err := <-result:
		return err == nil
	case <-time.After(2 * brief):
		return false
	}
}

// work runs a statement again and again. stop returns how often that worked, and failed.
func (a app) work(workers int, statement string, pause time.Duration) (stop func() (worked, failed int64)) {
	ctx, cancel := context.WithCancel(a.t.Context())
	var wg sync.WaitGroup
	var worked, failed atomic.Int64
	for range workers {
		wg.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if _, err := a.db.Exec(statement); err != nil {
					a.t.Log(err)
					failed.Add(1)
				} else {
					worked.Add(1)
				}
			}
		})
	}
	return func() (int64, int64) {
		cancel()
		wg.Wait()
		return worked.Load(), failed.Load()
	}
}

// stays holds that no attempt fails for a while.
func stays(t *testing.T, d time.Duration, probes ...health.Checker) {
	t.Helper()
	lab.Hold(t, d, "no check fails", func() bool {
		for _, probe := range probes {
			if err := checkWithin(probe, brief); err != nil && !health.IsDegraded(err) {
				t.Log(err)
				return false
			}
		}
		time.Sleep(brief / 3)
		return true
	})
}
