package usercode_test

import (
	"context"
	"io"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/usercode"
)

type checker func() error

func (c checker) Check(context.Context) error { return c() }

func TestEveryEndOfACallGivesOneResult(t *testing.T) {
	for name, tc := range map[string]struct {
		checker checker
		want    error
		crashes bool
	}{
		"passes":      {func() error { return nil }, nil, false},
		"fails":       {func() error { return io.EOF }, io.EOF, false},
		"panics":      {func() error { panic(io.EOF) }, usercode.ErrPanic, true},
		"exits":       {func() error { runtime.Goexit(); return nil }, usercode.ErrPanic, true},
		"passes late": {func() error { time.Sleep(time.Minute); return nil }, usercode.ErrTimeout, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			called := make(chan error, 2)
			go usercode.Call(ctx, tc.checker, func(err error, _ *usercode.Crash) { called <- err })

			start := time.Now()
			future := usercode.NewFuture()
			go future.Call(ctx, tc.checker)
			crash, err := future.Await(ctx)
			assert.LessOrEqual(t, time.Since(start), time.Second, name)
			assert.ErrorIs(t, err, tc.want, name)
			if assert.Equal(t, tc.crashes, crash != nil, name) && tc.crashes {
				assert.Contains(t, crash.Stack, "usercode_test.go", name)
			}
			time.Sleep(time.Hour)
			assert.ErrorIs(t, <-called, tc.want, name)
			assert.Empty(t, called, name)
		})
	}
}
