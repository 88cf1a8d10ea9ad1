//go:build cgo

package databases

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mattn/go-sqlite3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

// A tracedSQLite wraps each connection, as libraries for tracing do. Its function nap()
// takes a minute.
type tracedSQLite string

type tracedConn struct{ driver.Conn }

func (tracedSQLite) Driver() driver.Driver { return nil }

func (name tracedSQLite) Connect(context.Context) (driver.Conn, error) {
	conn, err := (&sqlite3.SQLiteDriver{ConnectHook: func(conn *sqlite3.SQLiteConn) error {
		return conn.RegisterFunc("nap", func() bool { time.Sleep(time.Minute); return true }, false)
	}}).Open(string(name))
	return tracedConn{conn}, err
}

// eachSQLite runs test on fake time, with pools whose one connection has data and a
// PRAGMA of its own. Both must be there afterwards.
func eachSQLite(t *testing.T, test func(*testing.T, app)) {
	for name, open := range map[string]func(*testing.T) app{
		"memory":           func(t *testing.T) app { return openWith("sqlite3")(t, ":memory:", 1) },
		"memory with room": func(t *testing.T) app { return openWith("sqlite3")(t, ":memory:", 4) },
		"file":             func(t *testing.T) app { return openWith("sqlite3")(t, filepath.Join(t.TempDir(), "db"), 1) },
		"wrapped": func(t *testing.T) app {
			db := sql.OpenDB(tracedSQLite(":memory:"))
			t.Cleanup(func() { _ = db.Close() })
			return app{t, db}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := open(t)
				for _, statement := range []string{"PRAGMA foreign_keys = ON", "CREATE TABLE orders (id int)", insert} {
					require.Zero(t, a.failures(1, statement), statement)
				}
				test(t, a)
				synctest.Wait() // An attempt that was due at the very moment of Close may still have the connection.

				var orders, foreignKeys int
				require.NoError(t, a.db.QueryRow("SELECT count(*) FROM orders").Scan(&orders))
				require.NoError(t, a.db.QueryRow("PRAGMA foreign_keys").Scan(&foreignKeys))
				assert.Equal(t, 1, orders)
				assert.Equal(t, 1, foreignKeys)
				assert.Equal(t, 1, a.db.Stats().OpenConnections)
			})
		})
	}
}

func TestSQLiteKeepsItsDataAndSettingsWhenAnAttemptFails(t *testing.T) {
	for _, query := range []string{
		"SELECT count(*) = 0 FROM orders",
		"SELECT true FROM nowhere",
		"SELECT NOT foreign_keys FROM pragma_foreign_keys", // a new connection gives true
	} {
		t.Run(query, func(t *testing.T) {
			eachSQLite(t, func(t *testing.T, a app) {
				reg := healthtest.New(t, health.Check{Name: "db", Checker: a.probe(query, 0)})
				time.Sleep(3 * time.Minute)
				assert.False(t, reg.IsReady())
				reg.Close()
			})
		})
	}
}

func TestSQLiteGetsNoSecondConnectionWhileTheApplicationUsesItsOwn(t *testing.T) {
	eachSQLite(t, func(t *testing.T, a app) {
		reg := healthtest.New(t, health.Check{Name: "db", Checker: a.probe("", 0)})
		time.Sleep(5 * time.Minute)
		synctest.Wait()
		_, release := a.hold(1)
		time.Sleep(12 * time.Second)
		release()
		time.Sleep(10 * time.Second)
		assert.True(t, reg.IsReady())
		reg.Close()
	})
}

func TestASlowSQLiteQueryTakesOneConnectionAndKeepsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := app{t, sql.OpenDB(tracedSQLite(":memory:"))}
		defer a.db.Close()
		require.Zero(t, a.failures(1, "CREATE TABLE orders (id int)"))
		require.NoError(t, check(a.probe("", 0)))
		reg := healthtest.New(t, health.Check{Name: "db", Checker: a.probe("SELECT nap()", 0)})
		time.Sleep(3 * time.Minute)
		assert.Equal(t, 1, a.db.Stats().OpenConnections)
		reg.Close()
		time.Sleep(time.Minute)
		assert.Zero(t, a.failures(1, insert))
	})
}
