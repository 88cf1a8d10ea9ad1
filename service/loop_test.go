package service_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func TestTheDrainWaitsForTheStepAndLivenessAnswersMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun, finished atomic.Int32
		r, _ := one(t, nil, nil, func(svc *service.Service) {
			svc.Loop("consumer", func(context.Context) error { begun.Add(1); time.Sleep(15 * time.Second); finished.Add(1); return nil })
		})
		time.AfterFunc(14*time.Second, func() { status, _ := r.Get("/livez"); assert.Equal(t, 200, status) })
		require.NoError(t, r.Stop())
		assert.Equal(t, "1 1", fmt.Sprint(begun.Load(), finished.Load()))
	})
}

func TestWhenAStepsContextEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		fault    func(*healthtest.Fake, *healthtest.Replica)
		from, to time.Duration
	}{
		"idle":  {func(*healthtest.Fake, *healthtest.Replica) {}, 5 * time.Minute, 5 * time.Minute},
		"pause": {func(db *healthtest.Fake, _ *healthtest.Replica) { db.Fail(errDown) }, 5 * time.Minute, 5 * time.Minute},
		"drain": {func(_ *healthtest.Fake, r *healthtest.Replica) { _ = r.Stop() }, 24 * time.Second, 24 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var db healthtest.Fake
			took := make(chan time.Duration, 10)
			r, _ := one(t, nil, nil, func(svc *service.Service) {
				svc.Needs("db", &db)
				svc.Loop("consumer", func(ctx context.Context) error {
					began := time.Now()
					<-ctx.Done()
					took <- time.Since(began)
					return ctx.Err()
				}, "db")
			})
			tc.fault(&db, r)
			d := <-took
			assert.True(t, tc.from <= d && d <= tc.to, "%s: %v", name, d)
			if name == "drain" {
				time.Sleep(4 * time.Minute) // A shutdown excuses liveness for five.
			} else {
				time.Sleep(10 * time.Minute)
			}
			assert.True(t, r.Registry().IsLive())
		})
	}
}

func TestAPauseKillsNoStepThatFinishesItsMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		r, _ := one(t, nil, nil, func(svc *service.Service) {
			svc.Needs("db", &db)
			svc.Loop("consumer", func(context.Context) error {
				select {
				case <-time.After(4 * time.Minute):
				case <-t.Context().Done():
				}
				return nil
			}, "db")
		})
		db.Fail(errDown)
		time.Sleep(20 * time.Second)
		_, body := r.Get("/livez?verbose")
		assert.Contains(t, body, "consumer warn: degraded: paused")
		db.Pass()
		for range 600 {
			time.Sleep(time.Second)
			require.True(t, r.Registry().IsLive())
		}
	})
}

func deadlocked(until <-chan struct{}) { <-until }

func TestAStuckStepIsKilledOnlyIfThatCouldHelpAndLeavesItsStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		log := new(logBook)
		r := healthtest.Fleet(t, 2, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
			cfg.Health.Logger = slog.New(slog.NewTextHandler(log, nil))
			svc := service.New(cfg)
			svc.Needs("db", &db)
			svc.Loop("consumer", func(context.Context) error { deadlocked(t.Context().Done()); return nil }, "db")
			return svc, nil
		})[0]
		time.Sleep(time.Second)
		db.Fail(errDown)
		time.Sleep(20 * time.Minute)
		require.True(t, r.Registry().IsLive())
		db.Pass()
		time.Sleep(45 * time.Second)
		require.False(t, r.Registry().IsLive())

		began := time.Now()
		assert.ErrorContains(t, r.Stop(), "was not live")
		assert.Less(t, time.Since(began), 10*time.Second)
		assert.Regexp(t, `post-mortem stack.*service_test.deadlocked \S+loop_test.go:\d+`, log.String())
	})
}

func TestErrorsBackOffAndShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps atomic.Int32
		r, log := one(t, map[string]string{"HEALTH_DB_MODE": "off"}, nil, func(svc *service.Service) {
			svc.Needs("db", new(healthtest.Fake))
			svc.Loop("consumer", func(context.Context) error {
				if steps.Add(1)%2 == 0 {
					panic("oops")
				}
				return errDown
			}, "db")
		})
		time.Sleep(time.Minute)
		assert.InDelta(t, 12, steps.Load(), 2)
		_, body := r.Get("/livez?verbose")
		assert.Contains(t, body, "steps fail")
		assert.Equal(t, 1, strings.Count(log.String(), "a step has failed"))
	})
}

func TestALoopsTroubleShowsAndNeverFailsLiveness(t *testing.T) {
	for name, tc := range map[string]struct {
		step   func(ctx context.Context, n int32) error
		reason string
	}{
		"idle steps come between the failures": {func(_ context.Context, n int32) error {
			time.Sleep(time.Second)
			if n%5 == 0 {
				return errDown
			}
			return nil
		}, "steps fail"},
		"every step ends at MaxStep": {func(ctx context.Context, _ int32) error { <-ctx.Done(); return ctx.Err() }, "steps time out"},
		"every step exits":           {func(context.Context, int32) error { runtime.Goexit(); return nil }, "steps fail"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var steps atomic.Int32
				r, _ := one(t, nil, nil, func(svc *service.Service) {
					svc.Loop("sweep", func(ctx context.Context) error { return tc.step(ctx, steps.Add(1)) })
				})
				time.Sleep(11 * time.Minute)
				assert.Equal(t, tc.reason, reasonOf(r, "sweep"))
				assert.True(t, r.Registry().IsLive())
				assert.Greater(t, steps.Load(), int32(2), "the loop goes on")
			})
		})
	}
}

func TestOneFailedStepDelaysNothingAndIsNotRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps atomic.Int32
		one(t, nil, nil, func(svc *service.Service) {
			svc.Needs("db", new(healthtest.Fake))
			svc.Loop("sweep", func(context.Context) error {
				time.Sleep(time.Millisecond)
				if steps.Add(1)%100 == 0 {
					return errDown
				}
				return nil
			}, "db")
		})
		time.Sleep(10 * time.Second)
		assert.InDelta(t, 10000, steps.Load(), 20)
	})
}
