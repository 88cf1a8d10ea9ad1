package grpchealth_test

import (
	"context"
	"crypto/tls"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/health/health/drain"
	"github.com/health/health/grpchealth"
	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func TestMovingClientsLosesNoCallAndCutsNoStream(t *testing.T) {
	const clients, rounds = 30, 4
	secure := mutualTLS(t)
	for name, s := range map[string]setup{
		"plain text":           {},
		"mutual TLS":           {cfg: grpchealth.ServerConfig{Creds: secure}},
		"writes in odd pieces": {opts: []grpc.ServerOption{grpc.WriteBufferSize(1001)}},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := startJoined(t, s), startJoined(t, s)
			b := balancerTo(from)
			load, endLoad := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			defer wg.Wait()
			defer endLoad()

			var calls atomic.Int64
			var servedBy [clients]atomic.Value
			var streams []func() error
			for i := range clients {
				var opts []grpc.DialOption
				if s.cfg.Creds != nil {
					opts = append(opts, grpc.WithTransportCredentials(secure))
				}
				if i%2 == 0 {
					opts = append(opts, watchingHealth())
				}
				conn := b.connect(t, opts...)
				method, msg := "/shop/Small", new(healthpb.HealthCheckRequest)
				if i%3 == 0 {
					method, msg.Service = "/shop/Big", strings.Repeat("x", 70<<10)
				}
				if i%5 == 0 {
					streams = append(streams, openEcho(t, conn))
				}
				wg.Go(func() {
					for load.Err() == nil {
						var answerer peer.Peer
						err := conn.Invoke(t.Context(), method, msg, new(healthpb.HealthCheckRequest), grpc.Peer(&answerer))
						if !assert.NoError(t, err) {
							return
						}
						calls.Add(1)
						servedBy[i].Store(answerer.Addr.String())
					}
				})
			}
			awaitAllAt := func(r *joinedReplica) {
				for i := range servedBy {
					require.Eventually(t, func() bool { return servedBy[i].Load() == r.addr }, time.Minute, 5*time.Millisecond)
				}
			}
			awaitAllAt(from)
			for range rounds {
				b.target.Store(to)
				from.setMaintenance(t, "on")
				awaitAllAt(to)
				from.setMaintenance(t, "off")
				from, to = to, from
			}
			for _, exchange := range streams {
				assert.NoError(t, exchange())
			}
			assert.EqualValues(t, clients*(rounds+1), b.dials.Load())
			t.Logf("%d calls through %d moves", calls.Load(), clients*rounds)
		})
	}
}

// onFakeTime runs a test with a replica that is to leave, and another that gets new connections
// as soon as the test stores it in the balancer.
func onFakeTime(t *testing.T, s setup, test func(t *testing.T, b *balancer, old, fresh *joinedReplica)) {
	synctest.Test(t, func(t *testing.T) {
		s.inMemory = true
		old, fresh := startJoined(t, s), startJoined(t, s)
		test(t, balancerTo(old), old, fresh)
	})
}

func TestAClientThatWatchesHealthLosesNothingInMaintenance(t *testing.T) {
	for _, when := range []string{"has made calls", "is idle", "connects late"} {
		t.Run(when, func(t *testing.T) {
			onFakeTime(t, setup{}, func(t *testing.T, b *balancer, old, fresh *joinedReplica) {
				require.NoError(t, invoke(b.connect(t), "/shop/Get"))
				conn := b.connect(t, watchingHealth())
				switch when {
				case "has made calls":
					require.NoError(t, invoke(conn, "/shop/Get"))
				case "is idle":
					conn.Connect()
				}
				time.Sleep(time.Second)
				old.setMaintenance(t, "on")
				time.AfterFunc(3*time.Second, func() { b.target.Store(fresh) })
				for range 100 {
					time.Sleep(100 * time.Millisecond)
					require.NoError(t, invoke(conn, "/shop/Get"))
				}
				assert.NotNil(t, fresh.lastCall.Load())
			})
		})
	}
}

func TestWatchersHearOfMaintenance(t *testing.T) {
	for makesCalls, want := range map[bool]time.Duration{false: 0, true: 6 * time.Second} {
		onFakeTime(t, setup{}, func(t *testing.T, b *balancer, old, _ *joinedReplica) {
			conn := b.connect(t)
			if makesCalls {
				require.NoError(t, invoke(conn, "/shop/Get"))
			}
			watch, err := healthpb.NewHealthClient(conn).Watch(t.Context(), new(healthpb.HealthCheckRequest))
			require.NoError(t, err)
			_, err = watch.Recv()
			require.NoError(t, err)
			began := time.Now()
			old.setMaintenance(t, "on")
			news, err := watch.Recv()
			require.NoError(t, err)
			assert.Equal(t, "NOT_SERVING", news.Status.String())
			assert.Equal(t, want, time.Since(began))
		})
	}
}

func TestAFailingReplicaEndsTheCallsThatStayUnlessItRecovers(t *testing.T) {
	for recovers, want := range map[bool]codes.Code{false: codes.Unavailable, true: codes.OK} {
		onFakeTime(t, setup{}, func(t *testing.T, b *balancer, old, fresh *joinedReplica) {
			conn := b.connect(t)
			exchange := openEcho(t, conn)
			b.target.Store(fresh)
			old.fail()
			time.Sleep(6 * time.Second)
			require.NoError(t, invoke(conn, "/shop/Get"))
			assert.NotNil(t, fresh.lastCall.Load(), "new calls go elsewhere")
			require.NoError(t, exchange())
			if recovers {
				old.gate.Open()
			}
			time.Sleep(9 * time.Second)
			assert.Equal(t, want, status.Code(exchange()))
		})
	}
}

func TestWithItsOwnCredsAServerClosesConnectionsOnlyIfCallsFail(t *testing.T) {
	own := setup{opts: []grpc.ServerOption{grpc.Creds(insecure.NewCredentials())}}
	onFakeTime(t, own, func(t *testing.T, b *balancer, old, _ *joinedReplica) {
		exchanges := []func() error{openEcho(t, b.connect(t)), openEcho(t, b.connect(t))}
		old.gate.Shut(assert.AnError)
		time.Sleep(time.Minute)
		require.NoError(t, exchanges[0]())
		old.fail()
		time.Sleep(time.Second)
		for _, exchange := range exchanges {
			assert.Equal(t, codes.Unavailable, status.Code(exchange()))
		}
		assert.Equal(t, 1, strings.Count(old.logged(), "ServerConfig.Creds"))
	})

	secure := mutualTLS(t)
	r := startJoined(t, setup{opts: []grpc.ServerOption{grpc.Creds(secure)}})
	assert.Error(t, invoke(balancerTo(r).connect(t), "/shop/Get"), "TLS is still demanded")
	exchange := openEcho(t, balancerTo(r).connect(t, grpc.WithTransportCredentials(secure)))
	r.fail()
	assert.Eventually(t, func() bool { return exchange() != nil }, time.Minute, 10*time.Millisecond)
}

// noteRaw are credentials that note the connection that they are given. gRPC sets socket options on it.
type noteRaw struct {
	credentials.TransportCredentials
	isTCP *atomic.Bool
}

func (c noteRaw) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	_, isTCP := raw.(*net.TCPConn)
	c.isTCP.Store(isTCP)
	return c.TransportCredentials.ServerHandshake(raw)
}

func TestAJoinedServerKnowsItsPeersAsAPlainOneDoes(t *testing.T) {
	secure := mutualTLS(t)
	for _, isOwn := range []bool{false, true} {
		creds := noteRaw{secure, new(atomic.Bool)}
		s := setup{cfg: grpchealth.ServerConfig{Creds: creds}}
		if isOwn {
			s = setup{opts: []grpc.ServerOption{grpc.Creds(creds)}}
		}
		r := startJoined(t, s)
		b := balancerTo(r)
		require.NoError(t, invoke(b.connect(t, grpc.WithTransportCredentials(secure)), "/shop/Get"))
		caller, _ := peer.FromContext(*r.lastCall.Load())
		assert.IsType(t, new(net.TCPAddr), caller.Addr)
		assert.Equal(t, []string{"shop"}, caller.AuthInfo.(credentials.TLSInfo).State.VerifiedChains[0][0].DNSNames)
		assert.True(t, creds.isTCP.Load())

		noCertificate := credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})
		assert.Error(t, invoke(b.connect(t, grpc.WithTransportCredentials(noCertificate)), "/shop/Get"))
	}

	r := startJoined(t, setup{})
	require.NoError(t, invoke(balancerTo(r).connect(t), "/shop/Get"))
	caller, _ := peer.FromContext(*r.lastCall.Load())
	assert.Nil(t, caller.AuthInfo)
	assert.NotContains(t, r.logged(), "ServerConfig.Creds")
}

func TestServerOptionsMoveTheClientsOfAServerThatIsWiredByHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := healthtest.New(t)
		drainer, err := drain.New(reg, drain.Config{})
		require.NoError(t, err)
		pipes := bufconn.Listen(1 << 16)
		r := &joinedReplica{dial: pipes.DialContext}
		opts := append(grpchealth.ServerOptions(drainer, nil), grpc.UnknownServiceHandler(r.echo))
		server := grpc.NewServer(append(opts, grpchealth.DrainOption(drainer))...) // That one is spare, but harmless.
		go func() { _ = server.Serve(pipes) }()
		defer server.Stop()

		b := balancerTo(r)
		conn := b.connect(t)
		exchange := openEcho(t, conn)
		require.NoError(t, reg.Override(map[string]string{"HEALTH_MAINTENANCE": "on"}))
		for range 60 {
			time.Sleep(time.Second)
			require.NoError(t, invoke(conn, "/shop/Get"))
		}
		assert.NoError(t, exchange())
		assert.EqualValues(t, 2, b.dials.Load(), "a client that comes back is left alone")
	})
}

func TestCredsThatCannotTakeEffectAreRefused(t *testing.T) {
	_, err := grpchealth.NewServer(healthtest.New(t), grpchealth.ServerConfig{Creds: mutualTLS(t)})
	assert.ErrorContains(t, err, "ServerOptions")

	svc := service.New(service.Config{ProbeAddr: "127.0.0.1:0"})
	grpchealth.Join(svc, "127.0.0.1:0", grpchealth.ServerConfig{Creds: (*noteRaw)(nil)})
	assert.ErrorContains(t, svc.Run(t.Context(), nil), "nil pointer")
}

func TestAnUpstreamThatLeavesOnPurposeFailsNoCheck(t *testing.T) {
	for _, how := range []string{"rollout", "maintenance", "both"} {
		t.Run(how, func(t *testing.T) {
			onFakeTime(t, setup{}, func(t *testing.T, b *balancer, old, fresh *joinedReplica) {
				conn := b.connect(t)
				catalogue := grpchealth.New(conn, grpchealth.Config{})
				require.NoError(t, catalogue.Check(t.Context()))
				pool := grpchealth.NewPool(grpc.WithTransportCredentials(insecure.NewCredentials()),
					grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return old.dial(ctx) }))
				defer pool.Close()
				require.NoError(t, pool.Probe(t.Context(), "old:1"))

				if how != "rollout" {
					old.setMaintenance(t, "on")
				}
				if how != "maintenance" {
					go old.stop()
				}
				synctest.Wait()
				assert.ErrorContains(t, pool.Probe(t.Context(), "old:1"), "NOT_SERVING")
				answer, err := healthpb.NewHealthClient(b.connect(t)).Check(t.Context(), new(healthpb.HealthCheckRequest))
				require.NoError(t, err)
				assert.Equal(t, "NOT_SERVING", answer.Status.String(), "a kubelet hears at once")

				b.target.Store(fresh)
				for range 600 {
					require.NoError(t, catalogue.Check(t.Context()))
					time.Sleep(50 * time.Millisecond)
				}
				fresh.fail()
				synctest.Wait()
				assert.Error(t, catalogue.Check(t.Context()), "it has moved, and a fault still shows")
			})
		})
	}
}

func TestACheckFailsIfItsUpstreamIsBrokenOrWhollyInMaintenance(t *testing.T) {
	onFakeTime(t, setup{}, func(t *testing.T, b *balancer, old, _ *joinedReplica) {
		catalogue := grpchealth.New(b.connect(t), grpchealth.Config{})
		require.NoError(t, catalogue.Check(t.Context()))
		old.setMaintenance(t, "on")
		old.gate.Shut(assert.AnError)
		synctest.Wait()
		assert.ErrorContains(t, catalogue.Check(t.Context()), "NOT_SERVING")
		old.gate.Open()
		time.Sleep(time.Second)
		assert.NoError(t, catalogue.Check(t.Context()))
		time.Sleep(5 * time.Second)
		assert.ErrorContains(t, catalogue.Check(t.Context()), "NOT_SERVING")
	})
}

func TestAFailedCheckNamesTheAddressThatAnswered(t *testing.T) {
	r := startJoined(t, setup{})
	conn := balancerTo(r).connect(t)
	assert.ErrorContains(t, grpchealth.New(conn, grpchealth.Config{Service: "typo"}).Check(t.Context()), r.addr)
	r.gate.Shut(assert.AnError)
	require.Eventually(t, func() bool { return !r.Registry().IsReady() }, time.Minute, time.Millisecond)
	assert.ErrorContains(t, grpchealth.New(conn, grpchealth.Config{}).Check(t.Context()), r.addr)
}

func TestThePackageDoesNotLinkService(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	linked := strings.Fields(string(out))
	assert.Contains(t, linked, "github.com/health/health")
	assert.NotContains(t, linked, "github.com/health/health/service")
}

// BenchmarkCall shows what being able to move a client costs an ordinary call.
func BenchmarkCall(b *testing.B) {
	for name, creds := range map[string]credentials.TransportCredentials{
		"plain": insecure.NewCredentials(),
		"TLS":   mutualTLS(b),
	} {
		for kind, s := range map[string]setup{
			"movable":   {cfg: grpchealth.ServerConfig{Creds: creds}},
			"unwrapped": {opts: []grpc.ServerOption{grpc.Creds(creds)}},
		} {
			b.Run(name+"/"+kind, func(b *testing.B) {
				conn := balancerTo(startJoined(b, s)).connect(b, grpc.WithTransportCredentials(creds))
				b.ReportAllocs()
				for b.Loop() {
					if err := invoke(conn, "/shop/Get"); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
