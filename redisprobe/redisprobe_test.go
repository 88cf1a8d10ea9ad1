package redisprobe_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/redisprobe"
)

func Example() {
	// This stands in for a replica. With go-redis: return rdb.Do(ctx, args...).Result()
	do := func(_ context.Context, args ...any) (any, error) {
		if args[0] == "SETRANGE" {
			return nil, errors.New("READONLY You can't write against a read only replica.")
		}
		return "role:slave\r\nmaster_link_status:up\r\n", nil
	}
	ctx := context.Background()
	fmt.Println(redisprobe.New(do, redisprobe.Config{}).Check(ctx))
	fmt.Println(redisprobe.New(do, redisprobe.Config{Writes: true}).Check(ctx))
	// Output:
	// <nil>
	// server is a read-only replica: READONLY You can't write against a read only replica.
}

func TestAMissingFunctionIsNeverAWarning(t *testing.T) {
	probe := redisprobe.New(nil, redisprobe.Config{Optional: true})
	assert.ErrorContains(t, probe.Validate(), "nil")
	err := probe.Check(t.Context())
	assert.ErrorContains(t, err, "nil")
	assert.False(t, health.IsDegraded(err))
}

func TestOtherClientsGiveBytesAndWrapErrors(t *testing.T) {
	inBytes := func(context.Context, ...any) (any, error) { return []byte("role:master\r\nloading:1\r\n"), nil }
	assert.EqualError(t, redisprobe.New(inBytes, redisprobe.Config{}).Check(t.Context()), "server is loading its data")

	cause := errors.New("CLUSTERDOWN The cluster is down")
	wraps := func(context.Context, ...any) (any, error) { return nil, fmt.Errorf("cache: %w", cause) }
	err := redisprobe.New(wraps, redisprobe.Config{}).Check(t.Context())
	assert.ErrorIs(t, err, cause)
	assert.ErrorContains(t, err, "cluster is down: cache")
}

func TestAClientThatHangsIsBoundedAndOnlyWarnsIfOptional(t *testing.T) {
	for _, optional := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			release := make(chan struct{})
			reg := healthtest.New(t, health.Check{Name: "cache", Checker: redisprobe.New(func(context.Context, ...any) (any, error) {
				calls.Add(1)
				<-release
				return "role:master", nil
			}, redisprobe.Config{Optional: optional})})
			time.Sleep(3 * time.Second)
			for range 300 {
				require.Equal(t, optional, reg.IsReady())
				time.Sleep(time.Second)
			}
			assert.EqualValues(t, 32, calls.Load())
			close(release)
			time.Sleep(10 * time.Second)
			assert.True(t, reg.IsReady())
		})
	}
}

func TestAnOptionalCacheThatHangsIsExcusedThroughShortPauses(t *testing.T) {
	for _, between := range []time.Duration{300 * time.Millisecond, 1500 * time.Millisecond, 2500 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			reg := healthtest.New(t, health.Check{Name: "cache", Checker: redisprobe.New(func(ctx context.Context, _ ...any) (any, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			}, redisprobe.Config{Optional: true})})
			for range 100 {
				reg.Pause()
				time.Sleep(time.Second)
				reg.Resume()
				time.Sleep(between)
				require.True(t, reg.IsReady(), between)
			}
			res, _ := reg.Result("cache")
			assert.True(t, health.IsExcused(res.Err) && !res.Up() && res.Attempts > 3, "%+v", res)
			assert.Equal(t, "timed out", res.Reason)
		})
	}
}

func TestAClientThatPanicsUsesUpNothingAndItsStackIsLogged(t *testing.T) {
	for _, optional := range []bool{false, true} {
		probe := redisprobe.New(func(context.Context, ...any) (any, error) { panic("boom") }, redisprobe.Config{Optional: optional})
		for range 20 {
			require.ErrorIs(t, probe.Check(t.Context()), health.ErrPanic)
		}
		synctest.Test(t, func(t *testing.T) {
			var logged strings.Builder
			reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))}, health.Check{Name: "cache", Checker: probe})
			time.Sleep(time.Minute)
			reg.Close()
			assert.Regexp(t, "health checker panicked.*redisprobe_test.go", logged.String())
			assert.Equal(t, 1, strings.Count(logged.String(), "stack="))
		})
	}
}

func TestRefusedCredentialsAreNotTriedAgainSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := healthtest.New(t, health.Check{Name: "cache", Checker: redisprobe.New(func(context.Context, ...any) (any, error) {
			return nil, errors.New("WRONGPASS invalid username-password pair")
		}, redisprobe.Config{})})
		time.Sleep(29 * time.Second)
		res, _ := reg.Result("cache")
		assert.Equal(t, "1 credentials refused", fmt.Sprint(res.Attempts, " ", res.Reason))
	})
}

func TestADeclineIsNoFailureWhateverItsWords(t *testing.T) {
	for _, words := range []string{"invalid request", "unsupported command", "ERR command is not allowed", "no"} {
		for served, want := range map[string]string{"PING EXISTS": "", "PING GET": "", "GET": "", "PING": "GET failed: " + words} {
			err := redisprobe.New(func(_ context.Context, args ...any) (any, error) {
				if !strings.Contains(served, fmt.Sprint(args[0])) {
					return nil, errors.New(words)
				}
				return "OK", nil
			}, redisprobe.Config{}).Check(t.Context())
			if want == "" {
				assert.NoError(t, err)
			} else {
				assert.EqualError(t, err, want)
			}
		}
	}
}

func TestNoPasswordIsRepeated(t *testing.T) {
	_, badURL := url.Parse("redis://:s3cret" + strings.Repeat("%z", 2) + "@cache")
	for _, cause := range []error{badURL, errors.New("ERR unknown command 'AUTH', with args beginning with: 's3cret'"), errors.New("lookup s3cret@cache: no such host")} {
		err := redisprobe.New(func(context.Context, ...any) (any, error) { return nil, cause }, redisprobe.Config{}).Check(t.Context())
		require.ErrorIs(t, err, cause)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestWritesThatWaitHoldOneConnectionForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var held atomic.Int32
		healthtest.New(t, health.Check{Name: "cache", Checker: redisprobe.New(func(ctx context.Context, args ...any) (any, error) {
			if args[0] == "SETRANGE" {
				assert.LessOrEqual(t, held.Add(1), int32(2))
				defer held.Add(-1)
				<-ctx.Done()
			}
			return "role:master", ctx.Err()
		}, redisprobe.Config{Writes: true})})
		time.Sleep(2 * time.Minute)
	})
}

func TestAnErrorThatMayBeARefusedLoginIsNotRepeatedSoon(t *testing.T) {
	for _, optional := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var logins atomic.Int32
			var mended atomic.Bool
			reg := healthtest.New(t, health.Check{Name: "cache", Checker: redisprobe.New(func(context.Context, ...any) (any, error) {
				if mended.Load() {
					return "role:master", nil
				}
				logins.Add(1)
				return nil, errors.New("ERR this token has expired")
			}, redisprobe.Config{Optional: optional})})
			time.Sleep(5 * time.Minute)
			assert.LessOrEqual(t, logins.Load(), int32(15), "five commands at first, and then one in 30s")
			res, _ := reg.Result("cache")
			assert.ErrorContains(t, res.Err, "token has expired")

			mended.Store(true)
			time.Sleep(31 * time.Second)
			res, _ = reg.Result("cache")
			assert.NoError(t, res.Err)
		})
	}
}
