package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
)

// testAChangedPassword runs on fake time, which stands still while a server is being asked.
func testAChangedPassword(t *testing.T, open func(*testing.T) app, change, changeBack func()) {
	synctest.Test(t, func(t *testing.T) {
		a := open(t)
		require.Zero(t, a.failures(3, insert)) // the pool is now full
		probe := a.probe("", 0)
		for range 2 {
			require.NoError(t, check(probe))
			time.Sleep(2 * time.Minute)
		}

		change()
		warns(t, probe, "open connections work, but: database refused the credentials")
		assert.Zero(t, a.failures(3, insert), "no connection is lost")

		changeBack()
		time.Sleep(5 * time.Minute)
		assert.NoError(t, check(probe))
	})
}

func TestAChangedPasswordWarnsWhileThePoolLivesOnItsConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		testAChangedPassword(t,
			func(t *testing.T) app { return open(t, lab.PostgresURL(pg.Addr), 3) },
			func() { pg.Exec("ALTER USER app PASSWORD 'second'") },
			func() { pg.Exec("ALTER USER app PASSWORD '" + lab.PostgresPassword + "'") })
	})
}

func TestATrialLoginUsesThePgxpoolsHooksBehindAWrapper(t *testing.T) {
	t.Parallel()
	pg := lab.StartPostgres(t)
	_, err := openWith("pgx")(t, lab.PostgresURL(pg.Addr), 0).db.Exec("CREATE TABLE orders (id int)")
	require.NoError(t, err)
	open := func(t *testing.T) app {
		config, err := pgxpool.ParseConfig(strings.Replace(lab.PostgresURL(pg.Addr), "first", "wrong", 1))
		require.NoError(t, err)
		config.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
			conn.Password = lab.PostgresPassword
			return nil
		}
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		require.NoError(t, err)
		db := sql.OpenDB(struct{ driver.Connector }{stdlib.GetPoolConnector(pool)})
		t.Cleanup(func() {
			_ = db.Close()
			pool.Close()
		})
		return app{t, db}
	}
	testAChangedPassword(t, open,
		func() { pg.Exec("ALTER USER app PASSWORD 'second'") },
		func() { pg.Exec("ALTER USER app PASSWORD '" + lab.PostgresPassword + "'") })
}

func TestABusyPgxpoolWhoseRoleIsAtItsLimitStays(t *testing.T) {
	t.Parallel()
	pg := lab.StartPostgres(t)
	pg.Exec("ALTER USER app CONNECTION LIMIT 2")
	a := openPgxpool(t, lab.PostgresURL(pg.Addr), 10)
	probe := a.probe("", maxWait)
	require.Zero(t, a.failures(2, "SELECT 1"))
	require.NoError(t, check(probe))

	stop := a.work(2, "SELECT pg_sleep(1)", 0)
	lab.Await(t, "both workers have a connection", func() bool { return a.db.Stats().InUse == 2 })
	stays(t, 2*maxWait, probe)
	worked, failed := stop()
	assert.Positive(t, worked)
	assert.Zero(t, failed)
}

func TestDeadIdleConnectionsAreNoSignThatThePoolWorks(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		synctest.Test(t, func(t *testing.T) {
			a := open(t, lab.PostgresURL(pg.Addr), 8)
			require.Zero(t, a.failures(8, insert))
			pg.Exec("ALTER USER app PASSWORD 'second'")
			pg.Exec(dropConnections)
			time.Sleep(2 * time.Second) // pgx pings a connection that has been idle for a second
			_ = fails(t, a.probe("", 0), "refused the credentials")
		})
	})
}

func TestPgBouncersRefusalsAreNamedForTheirCause(t *testing.T) {
	eachDriver(t, func(t *testing.T, pg *lab.Postgres, open open) {
		url := lab.PostgresURL(pg.PgBouncer(t))
		for want, dsn := range map[string]string{
			"no such database":              strings.Replace(url, "/app?", "/other?", 1),
			"unsupported startup parameter": url + "&search_path=public",
			"bouncer config error":          lab.PostgresURL(pg.PgBouncer(t, "auth_type=any")),
		} {
			err := fails(t, open(t, dsn, 1).writer(), want)
			assert.Equal(t, "connection refused", health.ReasonOf(err))
		}

		pg.Exec("ALTER USER app PASSWORD 'second'") // its file of users is now out of date
		err := fails(t, open(t, url, 1).writer(), "authentication failed")
		assert.Equal(t, "credentials refused", health.ReasonOf(err))
	})
}
