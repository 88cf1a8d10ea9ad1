package service_test

import (
	"context"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/service"
)

func answers500(w http.ResponseWriter, _ *http.Request) {
	w.WriteHeader(http.StatusInternalServerError)
}

// failingReplica answers 500 to everything, on port 80 and on the port 8080 that it has from Serve.
func failingReplica(t *testing.T, isProbe func(*http.Request) bool) *healthtest.Replica {
	return healthtest.Fleet(t, 1, func(_ int, cfg service.Config) (*service.Service, http.Handler) {
		cfg.Drain.IsProbe = isProbe
		svc := service.New(cfg)
		svc.Serve(":8080", &http.Server{Handler: http.HandlerFunc(answers500)})
		return svc, http.HandlerFunc(answers500)
	})[0]
}

// keepAsking asks for url twice a second, each time on a new connection, until the port closes.
func keepAsking(r *healthtest.Replica, url string) {
	dial := func(ctx context.Context, _, addr string) (net.Conn, error) { return r.Dial(ctx, addr) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	for {
		resp, err := client.Get(url)
		if err != nil {
			return
		}
		_ = resp.Body.Close()
		time.Sleep(500 * time.Millisecond)
	}
}

func TestTrafficAndTheDrainAgreeOnWhatIsARequest(t *testing.T) {
	isPing := func(req *http.Request) bool { return req.URL.Path == "/ping" }
	for name, tc := range map[string]struct {
		path      string
		isProbe   func(*http.Request) bool
		isRequest bool
	}{
		"a request":                               {"/items", nil, true},
		"the application's own /_healthz":         {"/_healthz", nil, false},
		"a path that nobody calls a probe's":      {"/ping", nil, true},
		"the path that Drain.IsProbe names":       {"/ping", isPing, false},
		"a path that Drain.IsProbe does not name": {"/items", isPing, true},
	} {
		for server, host := range map[string]string{"Run's server": "shop:80", "a server of Serve": "shop:8080"} {
			t.Run(name+", on "+server, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := failingReplica(t, tc.isProbe)
					var client sync.WaitGroup
					defer client.Wait()
					client.Go(func() { keepAsking(r, "http://"+host+tc.path) })
					time.Sleep(20 * time.Second)
					res, _ := r.Registry().Result("traffic")

					began := time.Now()
					require.NoError(t, r.Stop())
					if tc.isRequest {
						assert.Equal(t, "requests fail", res.Reason)
						assert.Greater(t, time.Since(began), 15*time.Second)
					} else {
						assert.NoError(t, res.Err)
						assert.InDelta(t, 7, time.Since(began).Seconds(), 0.6)
					}
				})
			})
		}
	}
}
