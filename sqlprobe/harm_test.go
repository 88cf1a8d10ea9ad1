package sqlprobe_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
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

// A sqlServerError has the method by which go-mssqldb's errors give their number.
type sqlServerError int32

func (e sqlServerError) Error() string         { return "mssql: Fehler bei der Anmeldung" }
func (e sqlServerError) SQLErrorNumber() int32 { return int32(e) }

// A stateError has the method by which the errors of PostgreSQL's drivers give their code.
type stateError string

func (e stateError) Error() string    { return "SQLSTATE " + string(e) }
func (e stateError) SQLState() string { return string(e) }

// errFalse, from a fake's hook, makes a query give false.
var errFalse = errors.New("false")

// QueryContext gives up its connection if it was interrupted, as many drivers do.
func (c *fakeConn) QueryContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Rows, error) {
	err := c.fake.step("query", c.n)
	switch {
	case ctx.Err() != nil:
		return nil, driver.ErrBadConn
	case err == nil, errors.Is(err, errFalse):
		return &oneRow{value: err == nil}, nil
	}
	return nil, err
}

type oneRow struct{ value, read bool }

func (*oneRow) Columns() []string { return []string{"answer"} }
func (*oneRow) Close() error      { return nil }

func (r *oneRow) Next(row []driver.Value) error {
	if r.read {
		return io.EOF
	}
	row[0], r.read = r.value, true
	return nil
}

// watch runs a probe in a registry, and returns a function that gives its latest result.
func watch(t *testing.T, db *sql.DB, query string) (*health.Registry, func() health.Result) {
	reg := healthtest.New(t, health.Check{Name: "db", Checker: sqlprobe.New(db, sqlprobe.Config{Query: query})})
	return reg, func() health.Result {
		res, _ := reg.Result("db")
		return res
	}
}

// fill leaves a pool with a limit of n, and that many idle connections.
func fill(t *testing.T, db *sql.DB, n int) {
	db.SetMaxOpenConns(n)
	db.SetMaxIdleConns(n)
	for range n {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
	}
}

func TestWhatMayBeARefusedLoginIsRepeatedSlowly(t *testing.T) {
	for _, test := range []struct {
		refusal error
		reason  string
		most    int32 // logins in the first minute
	}{
		{sqlServerError(18456), "credentials refused", 1},
		{errors.New("ORA-01017: invalid username/password"), "credentials refused", 1},
		{errors.New("390100: who are you?"), "", 3},
		{stateError("XX000"), "", 4},
		{io.EOF, "", 3},
	} {
		for _, loginStep := range []string{"connect", "ping", "ping, and is dropped"} {
			t.Run(fmt.Sprint(test.refusal, " at ", loginStep), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var logins atomic.Int32
					var mended atomic.Bool
					reg, result := watch(t, (&fake{hook: func(step string, _ int32) error {
						refusal := test.refusal
						if step == "ping" && loginStep == "ping, and is dropped" {
							refusal = errors.Join(refusal, driver.ErrBadConn)
						} else if step != loginStep {
							return nil
						}
						if mended.Load() {
							return nil
						}
						logins.Add(1)
						return refusal
					}}).pool(t), "")

					time.Sleep(59 * time.Second)
					assert.LessOrEqual(t, logins.Swap(0), test.most)
					time.Sleep(10 * time.Minute)
					assert.LessOrEqual(t, logins.Load(), int32(10))
					assert.False(t, reg.IsReady())
					assert.Contains(t, result().Reason, test.reason)

					mended.Store(true)
					time.Sleep(61 * time.Second)
					assert.NoError(t, result().Err)
				})
			})
		}
	}
}

func TestAnUnreachableServerIsAskedAgainSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(time.Minute)
		reg, _ := watch(t, (&fake{hook: func(string, int32) error {
			if time.Now().Before(back) {
				return errors.New("dial tcp 127.0.0.1:1433: connect: connection refused")
			}
			return nil
		}}).pool(t), "")
		time.Sleep(62 * time.Second)
		assert.True(t, reg.IsReady())
	})
}

func TestAChangedPasswordWarnsWithinMinutesAndCostsNoConnection(t *testing.T) {
	for _, loginStep := range []string{"connect", "ping"} {
		for _, size := range []int32{1, 4} {
			synctest.Test(t, func(t *testing.T) {
				var changed atomic.Bool
				var refused, closed atomic.Int32
				db := (&fake{hook: func(step string, conn int32) error {
					if step == "close" && conn <= size {
						closed.Add(1)
					}
					if step == loginStep && conn > size && changed.Load() {
						refused.Add(1)
						return sqlServerError(18456)
					}
					return nil
				}}).pool(t)
				fill(t, db, int(size))
				reg, result := watch(t, db, "")
				time.Sleep(10 * time.Minute)
				require.NoError(t, result().Err)

				changed.Store(true)
				time.Sleep(2*time.Minute + 5*time.Second)
				for range 60 {
					require.True(t, reg.IsReady())
					require.Equal(t, "credentials refused", result().Reason)
					time.Sleep(time.Minute)
				}
				assert.EqualValues(t, 4, refused.Load())

				changed.Store(false)
				time.Sleep(20 * time.Minute)
				assert.NoError(t, result().Err)
				assert.Zero(t, closed.Load())
			})
		}
	}
}

func TestALoginAtFirstUseThatIsRefusedOnlyWarnsWhileOpenConnectionsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := (&fake{hook: func(step string, conn int32) error {
			if step == "ping" && conn > 1 {
				return errors.Join(errors.New("who are you?"), driver.ErrBadConn)
			}
			return nil
		}}).pool(t)
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		time.AfterFunc(time.Second, func() { _ = conn.Close() })
		err = sqlprobe.New(db, sqlprobe.Config{}).Check(t.Context())
		assert.ErrorContains(t, err, "open connections work")
		assert.True(t, health.IsDegraded(err))
	})
}

func TestAConnectionIsClosedOnlyIfANewOneIsBetter(t *testing.T) {
	for name, test := range map[string]struct {
		size       int32
		old, fresh error
		closed     int32
	}{
		"a new one is right":           {4, errFalse, nil, 4},
		"a new one is wrong too":       {4, errFalse, errFalse, 0},
		"all give a server's error":    {4, stateError("42P01"), stateError("42P01"), 0},
		"a new one is refused":         {4, errFalse, stateError("28P01"), 0},
		"the error is unknown":         {4, errors.New("locked"), nil, 0},
		"the only one may be the data": {1, errFalse, nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var closed atomic.Int32
				db := (&fake{hook: func(step string, conn int32) error {
					switch {
					case step == "query" && conn <= test.size:
						return test.old
					case step == "query":
						return test.fresh
					case step == "close" && conn <= test.size:
						closed.Add(1)
					}
					return nil
				}}).pool(t)
				fill(t, db, int(test.size))
				reg, _ := watch(t, db, "SELECT works()")
				time.Sleep(5 * time.Minute)
				assert.Equal(t, test.closed, closed.Load())
				assert.Equal(t, test.closed > 0, reg.IsReady())
			})
		})
	}
}

func TestASlowQueryDoesNotCostAnUnknownDriverItsOnlyConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wasSlow atomic.Bool
		f := &fake{hook: func(step string, _ int32) error {
			if step == "query" && !wasSlow.Swap(true) {
				time.Sleep(time.Minute)
			}
			return nil
		}}
		db := f.pool(t)
		db.SetMaxOpenConns(1)
		reg, _ := watch(t, db, "SELECT works()")
		time.Sleep(90 * time.Second)
		assert.True(t, reg.IsReady())
		assert.EqualValues(t, 1, f.opened.Load())
	})
}
