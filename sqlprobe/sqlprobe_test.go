package sqlprobe_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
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
	closed       atomic.Bool
}

func (f *fake) step(name string, conn int32) error {
	if f.hook == nil {
		return nil
	}
	return f.hook(name, conn)
}

func (f *fake) Driver() driver.Driver { return nil }
func (f *fake) Close() error          { f.closed.Store(true); return nil }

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

func hangsAt(step string, until <-chan struct{}) *fake {
	return &fake{hook: func(now string, _ int32) error {
		if now == step {
			<-until
		}
		return nil
	}}
}

func Example() {
	var connector driver.Connector = new(fake) // from your driver, such as pq.NewConnector(dsn)
	db := sql.OpenDB(connector)
	defer db.Close()
	db.SetMaxOpenConns(1)

	probe := sqlprobe.New(connector, sqlprobe.Config{Pool: db.Stats})
	defer probe.Close()
	ctx := context.Background()
	fmt.Println(probe.Check(ctx))

	busy, _ := db.Conn(ctx)
	defer busy.Close()
	err := probe.Check(ctx)
	fmt.Println(health.IsDegraded(err), err)
	// Output:
	// <nil>
	// true database answers, but the application's pool is saturated: 1 of 1 connections in use
}

func TestMistakesAreReported(t *testing.T) {
	for want, probe := range map[string]*sqlprobe.Checker{
		"connector is nil":     sqlprobe.New(nil, sqlprobe.Config{}),
		"the connector is nil": sqlprobe.New((*fake)(nil), sqlprobe.Config{}),
		"is nil":               new(sqlprobe.Checker),
		"Renew is negative":    sqlprobe.New(new(fake), sqlprobe.Config{Renew: -1}),
	} {
		assert.ErrorContains(t, probe.Validate(), want)
		assert.ErrorContains(t, probe.Check(t.Context()), want)
		assert.NoError(t, probe.Close())
	}
}

func TestOneConnectionIsKeptAndRenewedEvery20Seconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := new(fake)
		probe := sqlprobe.New(f, sqlprobe.Config{Pool: func() sql.DBStats { return sql.DBStats{InUse: 500} }}) // no limit
		assert.Zero(t, f.opened.Load())
		for range 12 {
			require.NoError(t, probe.Check(t.Context()))
			time.Sleep(5 * time.Second)
			require.EqualValues(t, 1, f.open.Load())
		}
		assert.EqualValues(t, 3, f.opened.Load())

		require.NoError(t, probe.Close())
		assert.Zero(t, f.open.Load())
		assert.False(t, f.closed.Load(), "the connector is the application's")
		assert.ErrorContains(t, probe.Check(t.Context()), "closed")
		assert.EqualValues(t, 3, f.opened.Load())
		assert.NoError(t, probe.Close())
	})
}

func TestASilentConnectionCostsNoReadinessWithinTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var silent atomic.Bool
		probe := sqlprobe.New(&fake{hook: func(_ string, conn int32) error {
			if conn == 1 && silent.Load() {
				<-t.Context().Done()
			}
			return nil
		}}, sqlprobe.Config{})
		defer probe.Close()
		reg := healthtest.New(t, health.Check{Name: "db", Checker: probe, Grace: 10 * time.Second})
		time.Sleep(time.Second)
		silent.Store(true)
		for range 120 {
			require.NoError(t, reg.Err(health.Readiness))
			time.Sleep(time.Second)
		}
	})
}

func TestStuckConnectionsAreBoundedAndClosedInTheEnd(t *testing.T) {
	for _, step := range []string{"connect", "ping", "close"} {
		t.Run(step, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				f := hangsAt(step, release)
				probe := sqlprobe.New(f, sqlprobe.Config{Renew: time.Second})
				defer probe.Close()
				var err error
				for range 50 {
					start := time.Now()
					err = probe.Check(t.Context())
					require.Less(t, time.Since(start), 3*time.Second)
					time.Sleep(time.Second)
				}
				assert.ErrorContains(t, err, "silent on 8 connections")
				assert.EqualValues(t, 8, f.opened.Load())

				close(release)
				require.NoError(t, probe.Check(t.Context()))
				synctest.Wait()
				assert.EqualValues(t, 1, f.open.Load())
			})
		})
	}
}

func TestCloseIsNotHeldUpByTheDriver(t *testing.T) {
	for _, step := range []string{"connect", "ping", "close"} {
		t.Run(step, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				f := hangsAt(step, release)
				probe := sqlprobe.New(f, sqlprobe.Config{})
				result := make(chan error, 1)
				go func() { result <- probe.Check(t.Context()) }()
				synctest.Wait()
				start := time.Now()
				require.NoError(t, probe.Close())
				if err := <-result; step != "close" {
					assert.ErrorContains(t, err, "closed")
				}
				assert.LessOrEqual(t, time.Since(start), time.Second)
				close(release)
				synctest.Wait()
				assert.Zero(t, f.open.Load())
			})
		})
	}
}

func TestADriverThatPanicsUsesUpNothing(t *testing.T) {
	for _, step := range []string{"connect", "ping", "close"} {
		probe := sqlprobe.New(&fake{hook: func(now string, conn int32) error {
			if now == step && conn <= 20 {
				panic("boom")
			}
			return nil
		}}, sqlprobe.Config{Renew: time.Nanosecond})
		for range 20 {
			if err := probe.Check(t.Context()); step != "close" {
				require.ErrorIs(t, err, health.ErrPanic)
			}
		}
		assert.NoError(t, probe.Check(t.Context()), step)
		assert.NoError(t, probe.Close())
	}
}

func TestErrorsWrapTheirCauseWithoutItsDSN(t *testing.T) {
	plain := errors.New("server refused TLS")
	for cause, want := range map[error]string{
		plain: "server refused TLS",
		fmt.Errorf("opening user=app password=s3cret: %w", plain):                     "server refused TLS",
		errors.New("bad DSN app:s3cret@tcp(db)/app"):                                  "withheld",
		errors.New("cannot open sqlserver://db?Pwd=s3cret"):                           "withheld",
		fmt.Errorf("parse postgres://app:s3cret/: %w", errors.New("bad port s3cret")): "could not parse",
	} {
		for _, step := range []string{"connect", "ping"} {
			probe := sqlprobe.New(&fake{hook: func(now string, _ int32) error {
				if now == step {
					return cause
				}
				return nil
			}}, sqlprobe.Config{})
			err := probe.Check(t.Context())
			require.ErrorIs(t, err, cause)
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "s3cret")
			assert.NoError(t, probe.Close())
		}
	}
}
