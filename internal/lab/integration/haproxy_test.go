package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

// The check is HAProxy's default request, OPTIONS over HTTP/1.0, to our path.
const haproxyConfig = `
defaults
  mode http
  retries 0
  timeout connect 30s
  timeout client 60s
  timeout server 60s
  timeout check 30s
listen app
  bind %s
  stats uri /stats
  balance roundrobin
  option httpchk /readyz
  default-server check inter 250ms fall 2 rise 1
  server s0 %s
  server s1 %s
  server s2 %s
`

func TestARollingRestartBehindHAProxy(t *testing.T) {
	t.Parallel()
	haproxy := lab.Need(t, "haproxy", "apt-get install haproxy")
	sent, lost := rollingRestart(t, haproxy, func(_ *drain.Drainer, s *http.Server) error { return s.Shutdown(t.Context()) })
	t.Logf("plain Shutdown: %d of %d requests lost", lost, sent)
	assert.Positive(t, lost)

	sent, lost = rollingRestart(t, haproxy, func(d *drain.Drainer, s *http.Server) error { return d.Shutdown(s) })
	t.Logf("drain: %d of %d requests lost", lost, sent)
	assert.Zero(t, lost)
}

func rollingRestart(t *testing.T, haproxy string, stop func(*drain.Drainer, *http.Server) error) (sent, lost int64) {
	front, addrs := lab.Addr(t), []string{lab.Addr(t), lab.Addr(t), lab.Addr(t)}
	var replicas []*webReplica
	for _, addr := range addrs {
		replicas = append(replicas, startWebReplica(t, addr))
	}
	config := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, haproxyConfig, front, addrs[0], addrs[1], addrs[2]), 0o600))
	lab.Run(t, exec.Command(haproxy, "-db", "-f", config))
	lab.Await(t, "HAProxy serves", lab.Answers("http://"+front, 200))

	var requests, failures atomic.Int64
	ctx, endLoad := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer endLoad()
	for range 4 {
		wg.Go(func() {
			client := &http.Client{Transport: new(http.Transport)}
			defer client.CloseIdleConnections()
			for tick := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-tick {
				requests.Add(1)
				resp, err := client.Post("http://"+front, "", nil) // a POST, which the client does not retry
				if err == nil {
					_, _ = io.Copy(io.Discard, resp.Body)
					_ = resp.Body.Close()
				}
				if err != nil || resp.StatusCode != http.StatusOK {
					failures.Add(1)
				}
			}
		})
	}

	for i, old := range replicas {
		lab.Await(t, "the replica gets traffic", func() bool { return old.served.Load() > 10 })
		require.NoError(t, stop(old.drainer, old.server))
		down := regexp.MustCompile(fmt.Sprintf(`(?m)^app,s%d,.*,DOWN,`, i))
		lab.Await(t, "HAProxy has noticed", func() bool { _, csv := lab.Get("http://" + front + "/stats;csv"); return down.MatchString(csv) })
		fresh := startWebReplica(t, addrs[i])
		lab.Await(t, "its successor gets traffic", func() bool { return fresh.served.Load() > 10 })
	}
	endLoad()
	wg.Wait()
	return requests.Load(), failures.Load()
}

type webReplica struct {
	server  *http.Server
	drainer *drain.Drainer
	served  atomic.Int64
}

func startWebReplica(t *testing.T, addr string) *webReplica {
	r, reg, mux := new(webReplica), healthtest.New(t), http.NewServeMux()
	reg.Mount(mux)
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) { r.served.Add(1) })
	var err error
	r.drainer, err = drain.New(reg, drain.Config{Delay: time.Second, Quiet: time.Second, Timeout: lab.Patience})
	require.NoError(t, err)
	r.server = &http.Server{Handler: mux}
	r.drainer.Attach(r.server)
	l, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	go func() { _ = r.server.Serve(l) }()
	t.Cleanup(func() { _ = r.server.Close() })
	return r
}
