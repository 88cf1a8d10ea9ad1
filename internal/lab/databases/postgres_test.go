package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/sqlprobe"
)

// A connect makes one driver's connector.
type connect func(dsn string) driver.Connector

func eachDriver(t *testing.T, test func(*testing.T, *lab.Postgres, connect), settings ...string) {
	t.Parallel()
	for name, open := range map[string]func(string) (driver.Connector, error){
		"pgx": new(stdlib.Driver).OpenConnector,
		"pq":  func(dsn string) (driver.Connector, error) { return pq.NewConnector(dsn) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, lab.StartPostgres(t, settings...), func(dsn string) driver.Connector {
				connector, err := open(dsn)
				require.NoError(t, err)
				return connector
			})
		})
	}
}

func newProbe(t *testing.T, connector driver.Connector, cfg sqlprobe.Config) *sqlprobe.Checker {
	probe := sqlprobe.New(connector, cfg)
	t.Cleanup(func() { assert.NoError(t, probe.Close()) })
	return probe
}

var (
	writable   = sqlprobe.Config{Query: sqlprobe.PostgresWritable}
	alwaysAnew = sqlprobe.Config{Renew: time.Nanosecond}
)

func TestPostgresConforms(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		proxy := proxyTo(t, pg.Addr)
		conform(t, newProbe(t, connect(lab.PostgresURL(proxy.Addr())), writable), proxy)
	})
}

func TestABusyPoolWarnsAndStaysReady(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		connector := connect(lab.PostgresURL(pg.Addr))
		db := sql.OpenDB(connector)
		defer db.Close()
		db.SetMaxOpenConns(4)
		probe := newProbe(t, connector, sqlprobe.Config{Pool: db.Stats})
		reg := health.New(health.Config{})
		defer reg.Close()
		require.NoError(t, reg.Register(health.Check{Name: "db", Checker: probe, Interval: 20 * time.Millisecond, Timeout: lab.Patience}))
		reg.Start()
		lab.Await(t, "it is ready", reg.IsReady)

		// The workers queue behind a lock, so the pool stays full for as long as the test likes.
		other := sql.OpenDB(connector)
		defer other.Close()
		lock, err := other.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		_, err = lock.Exec("SELECT pg_advisory_xact_lock(1)")
		require.NoError(t, err)
		var workers sync.WaitGroup
		for range 200 {
			workers.Go(func() {
				_, err := db.Exec("SELECT pg_advisory_xact_lock_shared(1)")
				assert.NoError(t, err)
			})
		}
		lab.Await(t, "the workers wait", func() bool { return db.Stats().WaitCount >= 196 })
		require.Error(t, checkWithin(health.CheckerFunc(db.PingContext), brief), "a ping waits behind them")
		warns(t, probe, "pool is saturated: 4 of 4")
		lab.Hold(t, brief, "it is ready", reg.IsReady)

		require.NoError(t, lock.Rollback())
		workers.Wait()
		require.NoError(t, check(probe))
	})
}

func TestASilentConnectionIsLeftBehind(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		proxy := proxyTo(t, pg.Addr)
		for _, cfg := range []sqlprobe.Config{{}, writable} {
			probe := newProbe(t, connect(lab.PostgresURL(proxy.Addr())), cfg)
			require.NoError(t, check(probe))
			for range 2 {
				proxy.Sever()
				err := checkWithin(probe, brief)
				require.ErrorIs(t, err, health.ErrTimeout)
				require.ErrorContains(t, err, "database did not answer")
				require.NoError(t, check(probe), "the very next attempt")
			}
		}
	})
}

// A moving connector is a name that leads to another server after a failover.
type moving struct {
	driver.Connector
	next  driver.Connector
	moved atomic.Bool
}

func (m *moving) Connect(ctx context.Context) (driver.Conn, error) {
	if m.moved.Load() {
		return m.next.Connect(ctx)
	}
	return m.Connector.Connect(ctx)
}

func TestAStandbyFailsAServiceThatWritesUntilItIsPromoted(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		standby := pg.Standby(t)
		toPrimary, toStandby := connect(lab.PostgresURL(pg.Addr)), connect(lab.PostgresURL(standby.Addr))
		require.NoError(t, check(newProbe(t, toStandby, sqlprobe.Config{})))
		writer := newProbe(t, toStandby, writable)
		_ = fails(t, writer, "does not accept writes")

		name := &moving{Connector: toStandby, next: toPrimary}
		follower := newProbe(t, name, sqlprobe.Config{Query: sqlprobe.PostgresWritable, Renew: time.Hour})
		_ = fails(t, follower, "does not accept writes")
		name.moved.Store(true)
		awaitPass(t, follower)

		standby.Promote()
		require.NoError(t, check(writer))

		standby.Exec("ALTER SYSTEM SET default_transaction_read_only = on")
		standby.Exec("SELECT pg_reload_conf()")
		awaitError(t, writer, "does not accept writes")
	})
}

func TestPostgresFaultsAreToldApart(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		connector := connect(lab.PostgresURL(pg.Addr))
		t.Run("queries", func(t *testing.T) {
			for query, want := range map[string]string{
				"SELECT false":            "query gave false",
				"SELECT 0":                "query gave false",
				"SELECT NULL":             "NULL or no row",
				"SELECT true WHERE false": "NULL or no row",
				"SELECT 7":                "query failed",
				"SELECT true, true":       "query failed",
				"SELECT 1 FROM nowhere":   `relation "nowhere" does not exist`,
			} {
				_ = fails(t, newProbe(t, connector, sqlprobe.Config{Query: query}), want)
			}
			for _, query := range []string{"SELECT 1", "\n\tselect true;\n", " "} {
				assert.NoError(t, check(newProbe(t, connector, sqlprobe.Config{Query: query})), query)
			}
		})

		probe := newProbe(t, connector, writable)
		require.NoError(t, check(probe))
		pg.Stop()
		pg.Start()
		require.NoError(t, check(probe), "a restart between two attempts is no failure")
		pg.Stop()
		down := fails(t, probe, "database is unreachable")
		pg.Start()
		require.NoError(t, check(probe))

		renewing := newProbe(t, connector, alwaysAnew)
		require.NoError(t, check(renewing))
		pg.Exec("ALTER USER app PASSWORD 'second'")
		require.NoError(t, check(probe), "an open connection hides the change")
		_ = fails(t, renewing, "database refused the credentials")
		refused := fails(t, renewing, "database refused the credentials")
		assert.NotContains(t, down.Error()+refused.Error(), lab.PostgresPassword)
		assert.NotContains(t, down.Error()+refused.Error(), "user=")
		pg.Exec("ALTER USER app PASSWORD '" + lab.PostgresPassword + "'")
		require.NoError(t, check(renewing))

		require.NoError(t, probe.Close())
		require.NoError(t, renewing.Close())
		lab.Await(t, "every connection is closed", func() bool {
			return pg.Exec("SELECT count(*) FROM pg_stat_activity WHERE usename = 'app'") == "0"
		})
	})
}

func TestAFullServerOnlyWarnsWhileTheConnectionWorks(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		connector := connect(lab.PostgresURL(pg.Addr))
		probe := newProbe(t, connector, alwaysAnew)
		require.NoError(t, check(probe))
		var others []driver.Conn
		lab.Await(t, "the server is full", func() bool {
			if conn, err := connector.Connect(t.Context()); err == nil {
				others = append(others, conn)
			}
			return len(others) == 4
		})
		warns(t, probe, "no room for another connection")
		warns(t, probe, "no room for another connection")
		_ = fails(t, newProbe(t, connector, alwaysAnew), "no room for another connection")
		for _, conn := range others {
			require.NoError(t, conn.Close())
		}
		awaitPass(t, probe)
	}, "max_connections=5", "superuser_reserved_connections=0")
}

func TestAMalformedDSNIsNotRepeated(t *testing.T) {
	for _, dsn := range []string{
		"postgres://app:s3cret/s3cret@127.0.0.1:1/app",
		"postgres://app:s3cret%zz@127.0.0.1:1/app",
		"host=127.0.0.1 port=1 password=one s3cret",
	} {
		connector, err := new(stdlib.Driver).OpenConnector(dsn) // it parses when it connects
		require.NoError(t, err)
		assert.NotContains(t, fails(t, newProbe(t, connector, writable), "connection string").Error(), "s3cret")
	}
}

func TestAConnectTimeoutFreesConnectionsThatGotNoGreeting(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, connect connect) {
		proxy := proxyTo(t, pg.Addr)
		probe := newProbe(t, connect(lab.PostgresURL(proxy.Addr())+"&connect_timeout=2"), writable)
		proxy.Blackhole()
		for range 12 {
			require.ErrorIs(t, checkWithin(probe, brief/4), health.ErrTimeout)
		}
		proxy.Sever()
		require.NoError(t, proxy.Heal())
		awaitPass(t, probe)
	})
}
