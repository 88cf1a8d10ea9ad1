package service_test

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func TestASharedOutageFailsNoMessageAndEndsNoSession(t *testing.T) {
	for name, tc := range map[string]struct {
		begin  func(*healthtest.Fake)
		length time.Duration
		times  int
	}{
		"a blip":              {refuse, 5 * time.Millisecond, 20},
		"two seconds":         {refuse, 2 * time.Second, 1},
		"it flaps":            {refuse, 700 * time.Millisecond, 20},
		"a long one":          {refuse, 3 * time.Minute, 1},
		"silent":              {(*healthtest.Fake).Hang, time.Minute, 1},
		"silent past MaxStep": {(*healthtest.Fake).Hang, 12 * time.Minute, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := (&shop{workers: 2}).run(t)
				go func() {
					for range tc.times {
						time.Sleep(1007 * time.Millisecond)
						s.everyDB(tc.begin)
						time.Sleep(tc.length)
						s.everyDB((*healthtest.Fake).Pass)
					}
				}()
				sent := s.publish(time.Minute)
				time.Sleep(tc.length + 30*time.Second)

				assert.Equal(t, sent, s.total())
				assert.Zero(t, s.failed.Load())
				assert.Equal(t, "1 1 1", each(&s.sessions))
				for _, r := range s.replicas {
					assert.NoError(t, r.Registry().Err(health.Readiness|health.Liveness))
				}
			})
		})
	}
}

func TestBadMessagesDoNotSlowTheGoodOnes(t *testing.T) {
	for name, tc := range map[string]struct {
		workers int
		isBad   func(n int) bool
	}{
		"one in a hundred":             {1, func(n int) bool { return n%100 == 0 }},
		"one in a hundred, 16 workers": {16, func(n int) bool { return n%100 == 0 }},
		"ten in a row":                 {1, func(n int) bool { return n%1000 < 10 }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var db healthtest.Fake
				work, _, _ := idleWork(t, &db)
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				var next, good atomic.Int64
				var workers sync.WaitGroup
				for range tc.workers {
					workers.Go(func() {
						for ctx.Err() == nil {
							n := int(next.Add(1))
							_ = work.Do(ctx, func(context.Context) error {
								time.Sleep(time.Millisecond)
								if tc.isBad(n) {
									return errBad
								}
								good.Add(1)
								return nil
							})
						}
					})
				}
				workers.Wait()
				assert.Greater(t, good.Load(), int64(tc.workers*2000*95/100))
				assert.Less(t, int64(db.Calls()), good.Load()/40, "checks are a small part of the load")
			})
		})
	}
}

func TestWhenEverythingFailsTheNeedsAreNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		work, r, log := idleWork(t, &db)
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Second)
		defer cancel()
		for range 16 {
			go func() {
				for ctx.Err() == nil {
					_ = work.Do(ctx, func(context.Context) error { return errBad })
				}
			}()
		}
		<-ctx.Done()
		assert.Less(t, db.Calls(), 50*12)
		assert.Equal(t, "messages fail", reasonOf(r, "orders"))
		assert.Equal(t, 1, strings.Count(log.String(), "a message has failed"))
	})
}

func TestHowOftenAFailureIsTried(t *testing.T) {
	for name, tc := range map[string]struct {
		fail  func(db *healthtest.Fake) error
		tries int
		want  error
	}{
		"an error":       {func(*healthtest.Fake) error { return errBad }, 2, errBad},
		"a cancellation": {func(*healthtest.Fake) error { return context.Canceled }, 2, context.Canceled},
		"marked NoGrace": {func(*healthtest.Fake) error { return health.NoGrace(errBad) }, 1, errBad},
		"a panic":        {func(*healthtest.Fake) error { panic("oops") }, 1, health.ErrPanic},
		"it ends the database": {func(db *healthtest.Fake) error {
			db.Fail(errDown)
			time.AfterFunc(20*time.Second, db.Pass)
			return errBad
		}, 6, errBad},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var db healthtest.Fake
				work, _, _ := idleWork(t, &db)
				tries := 0
				err := work.Do(t.Context(), func(context.Context) error { tries++; return tc.fail(&db) })
				assert.ErrorIs(t, err, tc.want)
				assert.Equal(t, tc.tries, tries)
			})
		})
	}
}

func TestAMessageThatCrashesTheDatabaseTakesNoOtherWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{workers: 4}
		s.handle = func(ctx context.Context, replica, id int) error {
			if id == 100 {
				s.everyDB(refuse)
				time.AfterFunc(3*time.Second, func() { s.everyDB((*healthtest.Fake).Pass) })
			}
			return s.write(ctx, replica, id)
		}
		sent := s.run(t).publish(time.Minute)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, sent-1, s.total())
		assert.EqualValues(t, maxDeliveries, s.failed.Load())
	})
}

func TestAHeldMessageIsKeptAliveUntilItsContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		work, r, _ := idleWork(t, &db)
		db.Fail(errDown)
		var extended atomic.Int32
		keepAlive := service.KeepAlive(10*time.Second, func(context.Context) error { extended.Add(1); return nil })
		ctx, cancel := context.WithTimeout(t.Context(), 95*time.Second)
		defer cancel()

		assert.Equal(t, context.DeadlineExceeded, work.Do(ctx, db.Check, keepAlive))
		assert.Equal(t, "paused", reasonOf(r, "orders"))
		time.Sleep(time.Minute)
		assert.EqualValues(t, 9, extended.Load())

		assert.ErrorContains(t, work.Do(t.Context(), succeed, service.KeepAlive(0, succeed)), "KeepAlive")
		assert.ErrorContains(t, work.Do(t.Context(), succeed, service.KeepAlive(10, succeed)), "KeepAlive")
	})
}

func TestTheContextOfATryKeepsItsContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		work, r, _ := idleWork(t, new(healthtest.Fake))
		time.Sleep(123 * time.Millisecond)
		err := work.Do(context.WithValue(t.Context(), key{}, "trace"), func(ctx context.Context) error {
			began := time.Now()
			deadline, _ := ctx.Deadline()
			derived, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			<-derived.Done()
			assert.Equal(t, 5*time.Minute, time.Since(began))
			assert.True(t, deadline.Equal(time.Now()))
			assert.Equal(t, "trace", derived.Value(key{}))
			assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx))
			return derived.Err()
		})
		assert.Equal(t, context.DeadlineExceeded, err)
		time.Sleep(time.Second)
		assert.Equal(t, "messages time out", reasonOf(r, "orders"))
	})
}

func TestADrainFinishesTheMessageAndClosesThePortOnTime(t *testing.T) {
	for length, want := range map[time.Duration]error{20 * time.Second: nil, time.Minute: context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			result := make(chan error, 1)
			r := healthtest.Fleet(t, 1, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
				cfg.ProbeAddr = ":81"
				svc := service.New(cfg)
				svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
					result <- work.Do(ctx, func(ctx context.Context) error {
						select {
						case <-time.After(length):
						case <-ctx.Done():
						}
						return ctx.Err()
					})
					return nil
				})
				return svc, nil
			})[0]
			time.Sleep(time.Second)
			time.AfterFunc(10*time.Second, func() {
				_, err := r.Dial(t.Context(), ":80")
				assert.ErrorContains(t, err, "refused")
			})
			began := time.Now()
			require.NoError(t, r.Stop())
			assert.Equal(t, want, <-result)
			assert.InDelta(t, min(length-time.Second, 24*time.Second), time.Since(began), float64(time.Second))
		})
	}
}

func TestADrainGivesAHeldMessageBackAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db healthtest.Fake
		work, r, _ := idleWork(t, &db)
		db.Fail(errDown)
		time.AfterFunc(time.Minute, func() { assert.NoError(t, r.Stop()) })
		began := time.Now()
		assert.Equal(t, context.Canceled, work.Do(context.Background(), db.Check))
		assert.Equal(t, time.Minute, time.Since(began))
	})
}

func TestACallThatIsStuckFailsLivenessWhateverItsOwnNeedsDo(t *testing.T) {
	for name, meanwhile := range map[string]func(*shop){
		"they work":                    func(*shop) {},
		"it holds the only connection": func(s *shop) { s.dbs[0].Hang() },
		"they flap everywhere": func(s *shop) {
			for range 20 {
				s.everyDB(refuse)
				time.Sleep(10 * time.Second)
				s.everyDB((*healthtest.Fake).Pass)
				time.Sleep(10 * time.Second)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &shop{}
				s.handle = func(_ context.Context, replica, _ int) error {
					if replica == 0 {
						deadlocked(t.Context().Done())
					}
					return nil
				}
				s.run(t).publish(time.Second)
				var done sync.WaitGroup
				done.Go(func() { meanwhile(s) })
				time.Sleep(5 * time.Minute)
				assert.True(t, s.replicas[0].Registry().IsLive())
				time.Sleep(90 * time.Second)
				assert.False(t, s.replicas[0].Registry().IsLive())
				assert.Equal(t, "stuck", reasonOf(s.replicas[0], "orders"))
				assert.True(t, s.replicas[1].Registry().IsLive())
				done.Wait()
			})
		})
	}
}

func TestEachCrashIsLoggedWithItsStackAndTheConsumerGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		crashes := make(chan func(), 3)
		crashes <- func() { panic("oops") }
		crashes <- runtime.Goexit
		crashes <- func() { panic("oops") }
		r, log := one(t, nil, nil, func(svc *service.Service) {
			svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
				for {
					select {
					case crash := <-crashes:
						_ = work.Do(ctx, func(context.Context) error { crash(); return nil })
					case <-ctx.Done():
						return nil
					}
				}
			})
		})
		time.Sleep(time.Second)
		assert.Empty(t, crashes)
		assert.Regexp(t, `(?s)work_test.go[^\n]*oops.*work_test.go[^\n]*Goexit.*work_test.go[^\n]*oops`, log.String())
		assert.NoError(t, r.Stop())
	})
}

func TestQuickWorkCostsFourAllocationsAndNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		work, _, _ := idleWork(t, new(healthtest.Fake))
		ctx := t.Context()
		allocations := testing.AllocsPerRun(1000, func() {
			_ = work.Do(ctx, succeed, service.MessageID("7"), service.KeepAlive(time.Second, succeed))
		})
		assert.LessOrEqual(t, allocations, 4.0)

		synctest.Wait()
		before := runtime.NumGoroutine()
		assert.NoError(t, work.Do(ctx, func(ctx context.Context) error {
			_, cancel := context.WithCancel(ctx)
			defer cancel()
			assert.LessOrEqual(t, runtime.NumGoroutine(), before)
			return nil
		}))
	})
}

func BenchmarkDo(b *testing.B) {
	svc := service.New(service.Config{
		Health: health.Config{Logger: slog.New(slog.DiscardHandler)},
		Drain:  drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond},
		Listen: func(string) (net.Listener, error) { return net.Listen("tcp", "127.0.0.1:0") },
	})
	svc.Needs("db", new(healthtest.Fake))
	works := make(chan *service.Work)
	svc.Consume("orders", func(ctx context.Context, work *service.Work) error { works <- work; <-ctx.Done(); return nil }, "db")
	ctx, stop := context.WithCancel(b.Context())
	ended := make(chan error)
	go func() { ended <- svc.Run(ctx, &http.Server{}) }()
	work := <-works

	b.Run("Do", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_ = work.Do(ctx, succeed)
		}
	})
	b.Run("context.WithTimeout", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			limited, cancel := context.WithTimeout(ctx, time.Minute)
			_ = succeed(limited)
			cancel()
		}
	})
	stop()
	require.NoError(b, <-ended)
}
