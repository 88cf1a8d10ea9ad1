package sqlprobe_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/sqlprobe"
)

// A fake is a driver that ignores its contexts. It calls hook, if there is one,
// with each step and the number of the connection.
type fake struct {
	hook         func(step string, conn int32) error
	opened, open atomic.Int32
}

func (f *fake) step(name string, conn int32) error {
	if f.hook == nil {
		return nil
	}
	return f.hook(name, conn)
}

func (f *fake) Driver() driver.Driver { return nil }

func (f *fake) Connect(context.Context) (driver.Conn, error) {
	n := f.opened.Add(1)
	if err := f.step("connect", n); err != nil {
		return nil, err
	}
	f.open.Add(1)
	return &fakeConn{fake: f, n: n}, nil
}

type fakeConn struct {
	driver.Conn
	fake *fake
	n    int32
}

func (c *fakeConn) Ping(context.Context) error { return c.fake.step("ping", c.n) }

func (c *fakeConn) Close() error {
	defer c.fake.open.Add(-1)
	return c.fake.step("close", c.n)
}

func (f *fake) pool(t *testing.T) *sql.DB {
	db := sql.OpenDB(f)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func Example() {
	db := sql.OpenDB(new(fake)) // your application's pool
	defer db.Close()
	db.SetMaxOpenConns(1)

	probe := sqlprobe.New(db, sqlprobe.Config{})
	defer probe.Close()
	fmt.Println(probe.Check(context.Background()))

	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	busy, _ := db.Conn(ctx)
	defer busy.Close()
	err := probe.Check(ctx)
	fmt.Println(health.IsDegraded(err), health.ReasonOf(err))
	// Output:
	// <nil>
	// true busy or silent
}

func TestMistakesAreReported(t *testing.T) {
	for want, probe := range map[string]*sqlprobe.Checker{
		"the pool is nil":     sqlprobe.New(nil, sqlprobe.Config{}),
		"is nil":              new(sqlprobe.Checker),
		"MaxWait is negative": sqlprobe.New(nil, sqlprobe.Config{MaxWait: -1}),
	} {
		assert.ErrorContains(t, probe.Validate(), want)
		assert.ErrorContains(t, probe.Check(t.Context()), want)
		assert.NoError(t, probe.Close())
	}
}

// silent returns a registry whose database has just gone silent on the connections that which picks.
func silent(t *testing.T, maxOpen int, which func(conn int32) bool) (_ *health.Registry, _ *fake, heal func()) {
	var began atomic.Bool
	ctx, heal := context.WithCancel(t.Context())
	f := &fake{hook: func(step string, conn int32) error {
		if step == "ping" && began.Load() && which(conn) {
			<-ctx.Done()
		}
		return nil
	}}
	db := f.pool(t)
	db.SetMaxOpenConns(maxOpen)
	reg := healthtest.New(t, health.Check{Name: "db", Checker: sqlprobe.New(db, sqlprobe.Config{})})
	require.True(t, reg.IsReady())
	began.Store(true)
	return reg, f, heal
}

func TestASilentDatabaseFailsWithinItsBoundAndStuckCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg, f, heal := silent(t, 0, func(int32) bool { return true })
		time.Sleep(30 * time.Second)
		assert.True(t, reg.IsReady())
		time.Sleep(13 * time.Second)
		for range 600 {
			require.False(t, reg.IsReady())
			time.Sleep(time.Second)
		}
		assert.ErrorContains(t, reg.Err(health.Readiness), "32 calls are stuck")
		assert.EqualValues(t, 32, f.opened.Load())
		heal()
		time.Sleep(5 * time.Second)
		assert.True(t, reg.IsReady())
	})
}

func TestOneSilentConnectionCostsNoReadiness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg, _, _ := silent(t, 2, func(conn int32) bool { return conn == 1 })
		for range 120 {
			require.True(t, reg.IsReady())
			time.Sleep(time.Second)
		}
	})
}

func TestSilenceIsNoFirstPassAndErasesNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refuses atomic.Bool
		probe := sqlprobe.New((&fake{hook: func(string, int32) error {
			if !refuses.Load() {
				<-t.Context().Done()
			}
			return errors.New("refused")
		}}).pool(t), sqlprobe.Config{})
		defer probe.Close()
		err := probe.Check(t.Context())
		assert.True(t, errors.Is(err, health.ErrTimeout) && !health.IsDegraded(err), err)
		time.Sleep(5 * time.Second)
		for _, now := range []bool{true, false} {
			refuses.Store(now)
			assert.ErrorContains(t, probe.Check(t.Context()), "refused")
		}
	})
}

// withoutPing hides a driver's Ping.
type withoutPing struct{ *fake }

type deadConn struct{ driver.Conn }

func (withoutPing) Connect(context.Context) (driver.Conn, error) { return deadConn{}, nil }
func (deadConn) Prepare(string) (driver.Stmt, error)             { return nil, errors.New("down") }
func (deadConn) Close() error                                    { return nil }

func TestADriverThatCannotPingIsSentAQuery(t *testing.T) {
	db := sql.OpenDB(withoutPing{})
	defer db.Close()
	require.NoError(t, db.Ping())
	assert.EqualError(t, sqlprobe.New(db, sqlprobe.Config{}).Check(t.Context()), "query failed: down")
}

func TestCloseEndsACallThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(fake).pool(t)
		db.SetMaxOpenConns(1)
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		probe, start := sqlprobe.New(db, sqlprobe.Config{}), time.Now()
		time.AfterFunc(time.Second, func() { _ = probe.Close() })
		assert.ErrorContains(t, probe.Check(t.Context()), "closed")
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestADriverThatPanicsFailsTheAttempt(t *testing.T) {
	for _, step := range []string{"connect", "ping"} {
		probe := sqlprobe.New(sql.OpenDB(&fake{hook: func(now string, conn int32) error {
			if now == step && conn <= 40 {
				panic("boom")
			}
			return nil
		}}), sqlprobe.Config{})
		for range 40 {
			require.ErrorIs(t, probe.Check(t.Context()), health.ErrPanic)
		}
		assert.NoError(t, probe.Check(t.Context()), step)
	}
}

func TestErrorsKeepTheirCausesAndNoSecret(t *testing.T) {
	plain := errors.New("server refused TLS")
	_, badURL := url.Parse("postgres://app:s3cret/s3cret@db") //nolint:staticcheck // it is meant to be wrong
	for cause, want := range map[error]string{
		fmt.Errorf("opening user=app password='a s3cret': %w", plain):             "server refused TLS",
		fmt.Errorf("database parser: %w", plain):                                  "database parser: server refused TLS",
		errors.Join(errors.New("first refuses"), plain):                           "first refuses server refused TLS",
		errors.New("please add 'allowCleartextPasswords=1' to your DSN"):          "allowCleartextPasswords=1",
		errors.New("Error 1045 (28000): Access denied for user 'app'@'10.0.0.1'"): "denied for user 'app'@'10.0.0.1'",
		errors.New("bad DSN app:s3cret@tcp(db)/app"):                              "bad DSN",
		errors.New("cannot open sqlserver://db?Pwd=s3cret"):                       "cannot open",
		errors.New(`missing "=" after "s3cret" in connection info string"`):       "missing",
		fmt.Errorf("opening: %w", badURL):                                         "cannot use the connection string",
	} {
		for _, step := range []string{"connect", "ping"} {
			err := sqlprobe.New((&fake{hook: func(now string, _ int32) error {
				if now == step {
					return cause
				}
				return nil
			}}).pool(t), sqlprobe.Config{}).Check(t.Context())
			require.ErrorIs(t, err, cause)
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}
