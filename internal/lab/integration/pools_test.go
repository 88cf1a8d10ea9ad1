package integration

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
	"github.com/health/health/reload"
)

const poolsConfig = `
defaults
  mode http
  timeout connect 30s
  timeout client 60s
  timeout server 60s
  timeout check 30s
  balance roundrobin
  default-server check inter 100ms fall 1 rise 1
frontend app
  bind %[1]s
  use_backend writes unless METH_GET
  default_backend reads
backend reads
  option httpchk /ready/reads
  server a %[2]s
  server b %[3]s
backend writes
  option httpchk /ready/writes
  server a %[2]s
  server b %[3]s
`

type pooled struct {
	db, primary health.Gate
	addr, dir   string
}

func startPooled(t *testing.T, name string) *pooled {
	p := &pooled{dir: t.TempDir()}
	p.db.Open()
	reg := healthtest.New(t, health.Check{Name: "db", Checker: &p.db}, health.Check{Name: "primary", Checker: &p.primary, GroupOnly: true})
	writes, err := reg.Group("writes", "db", "primary")
	require.NoError(t, err)
	files, err := reload.New(reg, reload.Config{Dirs: []string{p.dir}, Interval: 50 * time.Millisecond})
	require.NoError(t, err)
	go func() { _ = files.Run(t.Context()) }()

	mux := http.NewServeMux()
	mux.Handle("/ready/reads", reg.ReadyHandler())
	mux.Handle("/ready/writes", writes)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) })
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	p.addr = server.Listener.Addr().String()
	return p
}

// pool returns the names of the replicas that answer some requests.
func pool(front, method string) string {
	names := map[string]bool{}
	for range 6 {
		req, _ := http.NewRequest(method, "http://"+front, nil)
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err.Error()
		}
		if body, _ := io.ReadAll(resp.Body); resp.StatusCode == http.StatusOK {
			names[string(body)] = true
		}
		_ = resp.Body.Close()
	}
	return strings.Join(slices.Sorted(maps.Keys(names)), "")
}

func TestPoolsForReadsAndWritesBehindHAProxy(t *testing.T) {
	t.Parallel()
	haproxy := lab.Need(t, "haproxy", "apt-get install haproxy")
	a, b, front := startPooled(t, "a"), startPooled(t, "b"), lab.Addr(t)
	config := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, poolsConfig, front, a.addr, b.addr), 0o600))
	lab.Run(t, exec.Command(haproxy, "-db", "-f", config))
	set := func(p *pooled, variable, value string) func() {
		return func() { require.NoError(t, os.WriteFile(filepath.Join(p.dir, variable), []byte(value+"\n"), 0o600)) }
	}

	for _, step := range []struct {
		what          string
		do            func()
		reads, writes string
	}{
		{"a is the primary", a.primary.Open, "ab", "a"},
		{"there is none", func() { a.primary.Shut(nil) }, "ab", ""},
		{"b is promoted", b.primary.Open, "ab", "b"},
		{"b loses its database", func() { b.db.Shut(nil) }, "a", ""},
		{"that check is only observed", set(b, "HEALTH_DB_MODE", "observe"), "ab", "b"},
		{"b is in maintenance", set(b, "HEALTH_MAINTENANCE", "true"), "a", ""},
		{"b is back", set(b, "HEALTH_MAINTENANCE", "false"), "ab", "b"},
	} {
		step.do()
		lab.Await(t, "the pools show that "+step.what, func() bool {
			return pool(front, http.MethodGet) == step.reads && pool(front, http.MethodPost) == step.writes
		})
	}
}
