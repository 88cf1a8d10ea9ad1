package service_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func ExampleService_Consume() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	orders := make(chan string, 1)
	orders <- "two loaves"

	svc := service.New(service.Config{Health: health.Config{Env: map[string]string{"HEALTH_KILL_AFTER": "1s"}}})
	svc.Needs("db", health.CheckerFunc(func(context.Context) error { return nil }))
	svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case order := <-orders:
				err := work.Do(ctx, func(context.Context) error { return nil }) // Store the order here.
				fmt.Println(order, err)
				stop()
			}
		}
	}, "db")
	fmt.Println(svc.Run(ctx, &http.Server{Addr: "127.0.0.1:0"}))
	// Output:
	// two loaves <nil>
	// <nil>
}

func idle(ctx context.Context, _ *service.Work) error { <-ctx.Done(); return nil }

func setMaintenance(t *testing.T, r *healthtest.Replica, value string) {
	require.NoError(t, r.Registry().Override(map[string]string{"HEALTH_MAINTENANCE": value}))
}

func TestAConsumersMistakesComeBackFromRun(t *testing.T) {
	svc := service.New(service.Config{})
	svc.Consume("empty", nil)
	svc.Consume("orders", idle, "typo", "orders")
	svc.Consume("two words", idle)
	err := svc.Run(t.Context(), &http.Server{Addr: "127.0.0.1:0"})
	for _, text := range []string{`"empty" has no session`, `"typo", which is no check`, "its own check", "two words"} {
		assert.ErrorContains(t, err, text)
	}
}

func TestAnIdleSessionLastsUntilMaintenanceOrADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(shop).run(t)
		time.Sleep(20 * time.Minute)
		assert.Equal(t, "1 1 1", each(&s.sessions))

		setMaintenance(t, s.replicas[0], "on")
		synctest.Wait()
		assert.Equal(t, "0 1 1", each(&s.open))
		setMaintenance(t, s.replicas[0], "off")
		go func() { assert.NoError(t, s.replicas[1].Stop()) }()
		synctest.Wait()
		assert.Equal(t, "1 0 1", each(&s.open))
	})
}

func TestAReplicaThatIsCutOffLeavesItsShareToThePeers(t *testing.T) {
	for name, cut := range map[string]func(*healthtest.Fake){"refused": refuse, "silent": (*healthtest.Fake).Hang} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := new(shop).run(t)
				sent := s.publish(time.Second)
				cut(&s.dbs[0])
				sent += s.publish(25 * time.Second)
				assert.Equal(t, "1 1 1", each(&s.open), "it has its grace")
				sent += s.publish(20 * time.Second)
				time.Sleep(time.Second)
				assert.Equal(t, sent, s.total(), "its message has gone to a peer")
				assert.Equal(t, "cut off", reasonOf(s.replicas[0], "orders"))

				time.Sleep(15 * time.Minute)
				assert.Equal(t, "1 1 1", each(&s.sessions))
				assert.True(t, s.replicas[0].Registry().IsLive())
				s.dbs[0].Pass()
				time.Sleep(10 * time.Second)
				assert.Equal(t, "1 1 1", each(&s.open))
				assert.Zero(t, s.failed.Load())
			})
		})
	}
}

func TestAConsumerWithoutASessionStillShowsThatItsNeedIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(shop).run(t)
		s.publish(time.Second)
		require.NoError(t, s.replicas[0].Registry().Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		refuse(&s.dbs[0])
		time.Sleep(15 * time.Second)
		assert.Equal(t, "0 1 1", each(&s.open))
		assert.Equal(t, "paused", reasonOf(s.replicas[0], "orders"))
	})
}

// joins adds a consumer whose need passes only while its session has been open for a while.
func joins(svc *service.Service, name string, canJoin func() bool, handled *atomic.Int64) {
	var joined healthtest.Fake
	joined.Fail(errDown)
	svc.Needs(name+".group", &joined)
	svc.Consume(name, func(ctx context.Context, work *service.Work) error {
		defer joined.Fail(errDown)
		time.Sleep(5 * time.Second)
		for ctx.Err() == nil && canJoin() {
			joined.Pass()
			if work.Do(ctx, succeed) == nil {
				handled.Add(1)
			}
			time.Sleep(time.Second)
		}
		joined.Fail(errDown)
		<-ctx.Done()
		return nil
	}, name+".group")
}

func TestANeedThatPassesOnlyInASessionIsNoDeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var orders, refunds [3]atomic.Int64
		var cutOff atomic.Bool
		fleet := healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
			svc := service.New(cfg)
			canJoin := func() bool { return i != 0 || !cutOff.Load() }
			joins(svc, "orders", canJoin, &orders[i])
			joins(svc, "refunds", canJoin, &refunds[i])
			return svc, nil
		})
		worksWithin := func(d time.Duration, when string) {
			orders[0].Store(0)
			refunds[0].Store(0)
			time.Sleep(d)
			assert.Positive(t, min(orders[0].Load(), refunds[0].Load()), when)
			assert.True(t, fleet[0].Registry().IsReady(), when)
		}
		worksWithin(15*time.Second, "at the start")

		setMaintenance(t, fleet[0], "on")
		time.Sleep(2 * time.Minute)
		setMaintenance(t, fleet[0], "off")
		worksWithin(15*time.Second, "after maintenance")

		cutOff.Store(true)
		time.Sleep(50 * time.Second)
		assert.Equal(t, "cut off", reasonOf(fleet[0], "orders"))
		assert.Equal(t, "cut off", reasonOf(fleet[0], "refunds"))
		cutOff.Store(false)
		worksWithin(90*time.Second, "after it was cut off")
	})
}

func TestOnlyTheReplicaOnTrialConsumesForANewVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sessions [3]atomic.Int64
		healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
			if i == 1 {
				time.Sleep(2 * time.Minute) // The old version proves itself.
			}
			cfg.Witness.Version = []string{"old", "new", "new"}[i]
			cfg.Witness.Token = "secret"
			svc := service.New(cfg)
			svc.Consume("orders", func(ctx context.Context, work *service.Work) error {
				sessions[i].Add(1)
				return idle(ctx, work)
			})
			return svc, nil
		})
		time.Sleep(30 * time.Second)
		assert.Contains(t, []string{"1 1 0", "1 0 1"}, each(&sessions))
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "1 1 1", each(&sessions))
	})
}

func TestAVersionThatWaitsForItsTrialMayJoinButTakesNoMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rollout health.Gate // It stands in for the check of that name.
		rollout.Shut(health.NotYet(errors.New("it is not its turn")))
		var sessions, handled atomic.Int64
		r, _ := one(t, nil, nil, func(svc *service.Service) {
			require.NoError(t, svc.Registry().Register(health.Check{Name: "rollout", Checker: &rollout}))
			svc.Consume("plain", func(ctx context.Context, work *service.Work) error { sessions.Add(1); return idle(ctx, work) })
			joins(svc, "orders", func() bool { return true }, &handled)
		})
		time.Sleep(time.Minute)
		assert.Zero(t, sessions.Load()+handled.Load())
		group, _ := r.Registry().Result("orders.group")
		assert.False(t, group.LastPass.IsZero(), "its need has passed, so it can ask for its turn")

		rollout.Open()
		time.Sleep(20 * time.Second)
		assert.Positive(t, min(sessions.Load(), handled.Load()))
	})
}

func TestASessionIsBegunAgainAtOnceUnlessItKeepsEnding(t *testing.T) {
	for name, tc := range map[string]struct {
		session  func(context.Context, *service.Work) error
		sessions float64
		reason   string
	}{
		"rebalances":   {func(context.Context, *service.Work) error { time.Sleep(2 * time.Second); return nil }, 30, ""},
		"nil at once":  {func(context.Context, *service.Work) error { return nil }, 13, "sessions fail"},
		"errors":       {func(context.Context, *service.Work) error { return errDown }, 13, "sessions fail"},
		"panics":       {func(context.Context, *service.Work) error { panic("oops") }, 13, "sessions fail"},
		"slow to fail": {func(context.Context, *service.Work) error { time.Sleep(25 * time.Second); return errDown }, 3, "sessions fail"},
		"one message in each": {func(ctx context.Context, work *service.Work) error {
			return work.Do(ctx, func(context.Context) error { time.Sleep(100 * time.Millisecond); return nil })
		}, 600, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sessions atomic.Int64
				r := consumers(t, 1, func(ctx context.Context, work *service.Work, _ int) error {
					sessions.Add(1)
					return tc.session(ctx, work)
				})[0]
				time.Sleep(time.Minute)
				assert.InDelta(t, tc.sessions, sessions.Load(), 1)
				assert.Equal(t, tc.reason, reasonOf(r, "orders"))
				time.Sleep(5 * time.Minute)
				assert.True(t, r.Registry().IsLive(), "a lone replica only warns")
				assert.NoError(t, r.Stop())
			})
		})
	}
}

func TestADeadConsumerIsRestartedOnlyIfThatCouldHelp(t *testing.T) {
	for name, tc := range map[string]struct {
		after time.Duration // The channels are closed then.
		dead  int           // So many replicas have theirs closed.
		err   error
		live  bool
	}{
		"only here":            {time.Minute, 1, errDown, false},
		"only here, with nil":  {time.Minute, 1, nil, false},
		"on two of three":      {time.Minute, 2, errDown, false},
		"everywhere":           {time.Minute, 3, errDown, true},
		"it has never worked":  {0, 1, errDown, true},
		"everywhere, for good": {time.Minute, 3, health.NoGrace(errDown), false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				closed := make(chan struct{})
				time.AfterFunc(tc.after, func() { close(closed) })
				fleet := consumers(t, 3, func(ctx context.Context, work *service.Work, replica int) error {
					if replica >= tc.dead {
						return idle(ctx, work)
					}
					<-closed
					return tc.err
				})
				time.Sleep(tc.after + time.Second)
				assert.NotEmpty(t, reasonOf(fleet[0], "orders"), "it shows at once")
				for range 10 {
					time.Sleep(55 * time.Second)
					require.Equal(t, tc.live, fleet[0].Registry().IsLive())
				}
			})
		})
	}
}

func TestNobodyIsRestartedAsABrokerComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		fleet := consumers(t, 3, func(ctx context.Context, work *service.Work, replica int) error {
			time.Sleep(time.Until(began.Add(time.Minute)))
			if time.Since(began) < 5*time.Minute+time.Duration(replica)*10*time.Second {
				return errDown
			}
			return idle(ctx, work)
		})
		for range 420 {
			time.Sleep(time.Second)
			require.True(t, fleet[2].Registry().IsLive())
		}
		assert.Empty(t, reasonOf(fleet[2], "orders"))
	})
}

func TestASessionThatIgnoresItsEndFailsLiveness(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := consumers(t, 1, func(context.Context, *service.Work, int) error { deadlocked(t.Context().Done()); return nil })[0]
		setMaintenance(t, r, "on")
		time.Sleep(5 * time.Minute)
		assert.True(t, r.Registry().IsLive())
		time.Sleep(time.Minute)
		assert.False(t, r.Registry().IsLive())
	})
}

func TestAReplicaWhoseMessagesAloneFailRestsAndKeepsItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		s := &shop{}
		s.handle = func(ctx context.Context, replica, id int) error {
			if replica == 0 && broken.Load() {
				return errBad
			}
			return s.write(ctx, replica, id)
		}
		sent := s.run(t).publish(20 * time.Second)
		broken.Store(true)
		sent += s.publish(20 * time.Second)
		assert.Equal(t, "0 1 1", each(&s.open))
		assert.Equal(t, "messages fail only here", reasonOf(s.replicas[0], "orders.messages"))
		assert.NoError(t, s.replicas[0].Registry().Err(health.Readiness|health.Liveness))

		sent += s.publish(5 * time.Minute)
		assert.Less(t, s.failed.Load(), sent/20)
		assert.NoError(t, s.replicas[0].Registry().Err(health.Readiness|health.Liveness))
		broken.Store(false)
		sent += s.publish(5 * time.Minute)
		time.Sleep(time.Second)
		assert.Equal(t, "1 1 1", each(&s.open))
		assert.Equal(t, sent, s.total())
	})
}

func TestOneMessageThatKeepsComingBackIsNotTheReplicasFault(t *testing.T) {
	for name, tc := range map[string]struct {
		err         error
		options     []service.DoOption
		endsSession bool
		mostRests   int64
	}{
		"it has an id":                 {errBad, []service.DoOption{service.MessageID("7")}, false, 0},
		"it moves with its partition":  {errBad, nil, false, 6},
		"it ends each session":         {errBad, []service.DoOption{service.MessageID("7")}, true, 0},
		"it ends each one, as NoGrace": {health.NoGrace(errBad), []service.DoOption{service.MessageID("7")}, true, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var owner, rests atomic.Int64 // The owner has the partition with the bad message.
				began := time.Now()
				fleet := consumers(t, 3, func(ctx context.Context, work *service.Work, replica int) error {
					for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
						if owner.Load() != int64(replica) || time.Since(began) < 20*time.Second {
							_ = work.Do(ctx, succeed)
							continue
						}
						err := work.Do(ctx, func(context.Context) error { return tc.err }, tc.options...)
						if tc.endsSession {
							return fmt.Errorf("offset 7: %w", err)
						}
					}
					rests.Add(1)
					owner.CompareAndSwap(int64(replica), int64(replica+1)%3)
					return nil
				})
				for range 600 {
					time.Sleep(time.Second)
					for _, r := range fleet {
						require.NoError(t, r.Registry().Err(health.Readiness|health.Liveness))
					}
				}
				assert.LessOrEqual(t, rests.Load(), tc.mostRests)
				assert.Equal(t, "messages fail", reasonOf(fleet[owner.Load()], "orders"))
			})
		})
	}
}
