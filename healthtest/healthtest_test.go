package healthtest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
)

var errDown = errors.New("down")

func ExampleFake() {
	var etcd healthtest.Fake
	etcd.Script(nil, errors.New("no route"))
	for range 3 {
		fmt.Println(etcd.Check(context.Background()))
	}
	fmt.Println(etcd.Calls(), "calls")
	// Output:
	// <nil>
	// no route
	// no route
	// 3 calls
}

func TestUnreadyAfter30sWithoutEtcd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var etcd healthtest.Fake
		reg := healthtest.New(t, health.Check{Name: "etcd", Checker: &etcd, Grace: 30 * time.Second})
		etcd.Fail(errDown)
		time.Sleep(29 * time.Second)
		require.True(t, reg.IsReady())
		time.Sleep(7 * time.Second)
		require.False(t, reg.IsReady())
	})
}

func TestNewShowsOneResultOfEachCheckAndIgnoresTheEnvironment(t *testing.T) {
	t.Setenv("HEALTH_UP_MODE", "off")
	var reg *health.Registry
	synctest.Test(t, func(t *testing.T) {
		var up, down, off healthtest.Fake
		down.Fail(nil)
		reg = healthtest.New(t,
			health.Check{Name: "up", Checker: &up},
			health.Check{Name: "down", Checker: &down, Probes: health.Liveness, Grace: time.Hour},
			health.Check{Name: "off", Checker: &off, Mode: health.Off})
		assert.True(t, reg.IsReady())
		assert.Equal(t, []int{1, 1, 0}, []int{up.Calls(), down.Calls(), off.Calls()})
	})
	assert.ErrorIs(t, reg.Err(health.Readiness), health.ErrClosed)
}

func TestNewWithSetsAFlag(t *testing.T) {
	check := health.Check{Name: "db", Checker: new(health.Gate), Flag: "DB_READINESS"}
	assert.True(t, healthtest.New(t, check).IsReady())
	assert.False(t, healthtest.NewWith(t, health.Config{Env: map[string]string{"DB_READINESS": "on"}}, check).IsReady())
}

func TestNewFailsTheTestOnABadCheck(t *testing.T) {
	got := failure(t, func(t testing.TB) { healthtest.New(t, health.Check{Name: "etcd"}) })
	assert.Contains(t, got, "Checker is nil")
}

func TestFakeHangsAndPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f healthtest.Fake
		f.Hang()
		result := make(chan error, 1)
		go func() { result <- f.Check(t.Context()) }()
		time.Sleep(time.Hour)
		require.Empty(t, result)
		f.Fail(errDown)
		assert.Equal(t, errDown, <-result)

		f.Panic("boom")
		assert.PanicsWithValue(t, "healthtest: boom", func() { _ = f.Check(t.Context()) })
		assert.Equal(t, 2, f.Calls())
	})
}

func TestFakeConforms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var f healthtest.Fake
		healthtest.Conform(t, healthtest.Subject{Checker: &f, Break: func() { f.Fail(nil) }, Stall: f.Hang, Heal: f.Pass})
	})
}

func TestConformNamesTheBrokenRule(t *testing.T) {
	var latched, busy atomic.Bool
	for rule, check := range map[string]func(context.Context, *healthtest.Fake) error{
		"passes while the dependency is healthy": func(context.Context, *healthtest.Fake) error { return errDown },
		"fails while the dependency is broken":   func(context.Context, *healthtest.Fake) error { return nil },
		"fails by its deadline":                  func(_ context.Context, f *healthtest.Fake) error { return f.Check(context.Background()) },
		"returns when its context has ended": func(ctx context.Context, _ *healthtest.Fake) error {
			if ctx.Err() != nil {
				panic("no time")
			}
			return nil
		},
		"when the dependency stalls": func(_ context.Context, f *healthtest.Fake) error {
			own, cancel := context.WithTimeout(context.Background(), 3*time.Second)
			defer cancel()
			return f.Check(own)
		},
		"failed, then passed again": func(ctx context.Context, f *healthtest.Fake) error {
			if err := f.Check(ctx); f.Calls()%2 == 0 {
				return err
			}
			return nil
		},
		"recovers by itself": func(ctx context.Context, f *healthtest.Fake) error {
			if f.Check(ctx) != nil || latched.Load() {
				latched.Store(true)
				return errDown
			}
			return nil
		},
		"may be called concurrently": func(context.Context, *healthtest.Fake) error {
			if busy.Swap(true) {
				return errDown
			}
			defer busy.Store(false)
			time.Sleep(time.Millisecond)
			return nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var f healthtest.Fake
			defer f.Pass()
			assert.Contains(t, failure(t, func(t testing.TB) {
				healthtest.Conform(t, healthtest.Subject{
					Checker: health.CheckerFunc(func(ctx context.Context) error { return check(ctx, &f) }),
					Break:   func() { f.Fail(nil) }, Stall: f.Hang, Heal: f.Pass,
				})
			}), rule)
		})
	}
}

// failure returns the message with which test fails.
func failure(t *testing.T, test func(testing.TB)) string {
	spy := &spy{TB: t}
	done := make(chan struct{})
	go func() {
		defer close(done)
		test(spy)
	}()
	<-done
	return spy.message
}

type spy struct {
	testing.TB
	message string
}

func (s *spy) Errorf(format string, args ...any) { s.message = fmt.Sprintf(format, args...) }

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}
