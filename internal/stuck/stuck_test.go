package stuck_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/stuck"
)

func within(d time.Duration, calls *stuck.Calls, limit int, f func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return calls.Do(ctx, limit, func(context.Context) error { return f() })
}

func TestEveryEndOfACallGivesOneResultAndFreesItsPlace(t *testing.T) {
	for name, tc := range map[string]struct {
		f    func() error
		want error
	}{
		"passes":      {func() error { return nil }, nil},
		"fails":       {func() error { return io.EOF }, io.EOF},
		"panics":      {func() error { panic(io.EOF) }, outcome.ErrPanic},
		"exits":       {func() error { runtime.Goexit(); return nil }, outcome.ErrPanic},
		"passes late": {func() error { time.Sleep(time.Minute); return nil }, outcome.ErrTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			var calls stuck.Calls
			start := time.Now()
			err := within(time.Second, &calls, 1, tc.f)
			assert.LessOrEqual(t, time.Since(start), time.Second, name)
			assert.ErrorIs(t, err, tc.want, name)
			if crash := new(outcome.Crash); errors.Is(tc.want, outcome.ErrPanic) && assert.ErrorAs(t, err, &crash) {
				assert.Contains(t, crash.Stack, "stuck_test.go", name)
			}
			assert.NoError(t, within(time.Hour, &calls, 1, func() error { return nil }), name)
		})
	}
}

func TestStuckCallsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls stuck.Calls
		for i := range 10 {
			err := within(time.Second, &calls, 3, func() error { <-t.Context().Done(); return nil })
			assert.Equal(t, i >= 3, errors.Is(err, stuck.ErrNoRoom), i)
		}
	})
}
