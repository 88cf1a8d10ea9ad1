package service_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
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

var errDown = errors.New("down")

type logBook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// one runs a lone replica.
func one(t *testing.T, env map[string]string, handler http.Handler, tell func(*service.Service)) (*healthtest.Replica, *logBook) {
	log := new(logBook)
	return healthtest.Fleet(t, 1, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
		cfg.Health.Logger = slog.New(slog.NewTextHandler(log, nil))
		maps.Copy(cfg.Health.Env, env)
		svc := service.New(cfg)
		tell(svc)
		return svc, handler
	})[0], log
}

// A cache is a Runner.
type cache struct {
	healthtest.Fake
	running atomic.Bool
	end     chan error
}

func (c *cache) Run(ctx context.Context) error {
	c.running.Store(true)
	defer c.running.Store(false)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-c.end:
		return err
	}
}

func TestEveryMistakeComesBackBeforeAPortOpens(t *testing.T) {
	svc := service.New(service.Config{
		Health: health.Config{Env: map[string]string{"HEALTH_PEERS": "peers", "HEALTH_DB_GRACE": "soon"}, Logger: slog.New(slog.DiscardHandler)},
		Drain:  drain.Config{Delay: time.Hour}, MaxStep: 30,
		Listen: func(string) (net.Listener, error) { panic("too early") },
	})
	svc.Needs("db", new(healthtest.Fake))
	svc.Needs("queue", nil)
	svc.Keeps("routes", nil)
	svc.Wants("cache", nil)
	svc.Loop("idle", nil)
	svc.Loop("consumer", func(context.Context) error { return nil }, "typo")
	svc.Serve(":1", nil)
	err := svc.Run(t.Context(), nil)
	for _, text := range []string{"HEALTH_PEERS", "HEALTH_DB_GRACE", "Delay", "MaxStep", "queue", "routes", "cache", "idle", "typo", ":1", "HTTP server is nil"} {
		assert.ErrorContains(t, err, text)
	}
	assert.ErrorContains(t, svc.Run(t.Context(), nil), "already")
}

func TestProbesComeFirstAndAllElseIsUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		login := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { http.Error(w, req.RequestURI, http.StatusUnauthorized) })
		r, log := one(t, nil, login, func(svc *service.Service) { svc.Needs("db", new(healthtest.Fake)) })
		for _, path := range []string{"/readyz", "/readyz/db", "/livez?verbose", "/startupz/"} {
			status, _ := r.Get(path)
			assert.Equal(t, 200, status, path)
		}
		for _, path := range []string{"/", "/a//b/../c%2Fd", "/readyzz", "/witness/1"} {
			_, body := r.Get(path)
			assert.Equal(t, path+"\n", body)
		}
		assert.Equal(t, 1, strings.Count(log.String(), "has no peers"))
	})
}

func TestASharedOutageRemovesNobodyAndPausesTheLoops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dbs, caches [3]healthtest.Fake
		var steps, burnt atomic.Int32
		fleet := healthtest.Fleet(t, 3, func(i int, cfg service.Config) (*service.Service, http.Handler) {
			svc := service.New(cfg)
			svc.Needs("db", &dbs[i])
			svc.Wants("cache", &caches[i])
			svc.Loop("consumer", func(ctx context.Context) error {
				time.Sleep(time.Second)
				if steps.Add(1); dbs[i].Check(ctx) != nil {
					burnt.Add(1)
					return errDown
				}
				return nil
			}, "db")
			return svc, nil
		})
		time.Sleep(time.Minute)
		for i := range dbs {
			dbs[i].Fail(errDown)
			caches[i].Hang()
		}
		for range 600 {
			time.Sleep(time.Second)
			for _, r := range fleet {
				require.NoError(t, r.Registry().Err(health.Readiness|health.Liveness))
			}
		}
		assert.LessOrEqual(t, burnt.Load(), int32(3), "only the messages that were in hand")

		before := steps.Load()
		dbs[1].Pass()
		dbs[2].Pass()
		time.Sleep(time.Minute)
		assert.Greater(t, steps.Load(), before+100)
		assert.False(t, fleet[0].Registry().IsReady(), "now the fault is its own")
	})
}

func TestAReplicaWhoseRequestsFailLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := healthtest.Fleet(t, 2, func(i int, cfg service.Config) (*service.Service, http.Handler) {
			return service.New(cfg), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(200 + 300*i) })
		})
		for range 300 {
			fleet[0].Get("/")
			fleet[1].Get("/")
			time.Sleep(50 * time.Millisecond)
		}
		assert.True(t, fleet[0].Registry().IsReady())
		_, body := fleet[1].Get("/readyz")
		assert.Contains(t, body, "requests fail only here")
	})
}

func TestWhatIsKeptIsAwaitedWhateverItsFlagAndOutlastsTheDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var routes cache
		routes.Fail(errDown)
		r, _ := one(t, nil, nil, func(svc *service.Service) { svc.Keeps("routes", &routes, service.Flag("ROUTES")) })
		time.Sleep(time.Hour)
		assert.False(t, r.Registry().IsReady() || r.Registry().IsStarted())
		routes.Pass()
		time.Sleep(2 * time.Second)
		routes.Fail(errDown)
		time.Sleep(time.Hour)
		assert.True(t, r.Registry().IsReady(), "the flag is off")

		time.AfterFunc(4*time.Second, func() { assert.True(t, routes.running.Load()) })
		assert.NoError(t, r.Stop())
		assert.False(t, routes.running.Load())
	})
}

func TestARunnerThatEndsEndsTheService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		routes := cache{end: make(chan error)}
		r, _ := one(t, nil, nil, func(svc *service.Service) { svc.Keeps("routes", &routes) })
		routes.end <- errDown
		time.Sleep(time.Minute)
		assert.ErrorIs(t, r.Stop(), errDown)
	})
}

func TestVariablesAsPeopleTypeThem(t *testing.T) {
	for _, peers := range []string{"replica-0:80,replica-1:80", " 'replica-0:80', 'replica-1:80'\n", `"http://replica-0/ http://replica-1/witness"`, "replica-0:80,\r\nreplica-1:80,"} {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, "HEALTH_MAINTENANCE"), []byte("on"), 0o600))
		synctest.Test(t, func(t *testing.T) {
			log := new(logBook)
			fleet := healthtest.Fleet(t, 2, func(i int, cfg service.Config) (*service.Service, http.Handler) {
				cfg.Witness.Peers, cfg.Health.Logger = nil, slog.New(slog.NewTextHandler(log, nil))
				cfg.Health.Env = map[string]string{"HEALTH_PEERS": peers, "HEALTH_PEER_TOKEN": []string{"Secret", `"Secret"` + "\n"}[i], "HEALTH_DIRS": "/nowhere, " + dir + "\n", "HEALTH_PERS": "x"}
				return service.New(cfg), nil
			})
			time.Sleep(time.Minute)
			for _, r := range fleet {
				res, _ := r.Registry().Result("traffic")
				assert.NoError(t, res.Err, "it has met its peer")
				assert.True(t, r.Registry().IsInMaintenance())
				status, _ := r.Get("/witness")
				assert.Equal(t, 401, status)
			}
			assert.Equal(t, 2, strings.Count(log.String(), "matches no check"))
			assert.Contains(t, log.String(), "variable=HEALTH_PERS nearest=HEALTH_PEERS")
		})
	}
}

func TestTLSOnARealSocket(t *testing.T) {
	model := httptest.NewTLSServer(nil)
	defer model.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	svc := service.New(service.Config{
		Health: health.Config{Logger: slog.New(slog.DiscardHandler)},
		Drain:  drain.Config{Delay: time.Millisecond, Quiet: time.Millisecond},
		Listen: func(string) (net.Listener, error) { return l, nil },
	})
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- svc.Run(ctx, &http.Server{TLSConfig: &tls.Config{Certificates: model.TLS.Certificates}})
	}()
	resp, err := model.Client().Get("https://" + l.Addr().String() + "/livez")
	require.NoError(t, err)
	assert.NoError(t, resp.Body.Close())
	assert.Equal(t, 200, resp.StatusCode)
	stop()
	assert.NoError(t, <-ended)
}
