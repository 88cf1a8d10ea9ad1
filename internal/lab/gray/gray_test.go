package gray_test

import (
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/gray"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

var length = flag.Duration("fault", 30*time.Second, "how long one replica is broken")

func TestMain(m *testing.M) {
	gray.RunIfReplica(columns())
	if addr := os.Getenv("REPLICA"); addr != "" {
		log.Fatal(serve(addr, strings.Fields(os.Getenv("PEERS"))))
	}
	os.Exit(m.Run())
}

func serve(addr string, peers []string) error {
	reg, mux := health.New(health.Config{}), http.NewServeMux()
	fleet, err := witness.NewFleet(reg, witness.Config{Peers: witness.Static(peers...)})
	if err != nil {
		return err
	}
	requests := traffic.New(fleet, traffic.Config{})
	if err := reg.Register(health.Check{Name: "traffic", Checker: requests}); err != nil {
		return err
	}
	var broken atomic.Bool
	mux.HandleFunc("/break", func(http.ResponseWriter, *http.Request) { broken.Store(true) })
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		if broken.Load() {
			http.Error(w, "broken", http.StatusInternalServerError)
		}
	})
	mux.Handle("/witness", fleet)
	reg.Mount(mux)
	reg.Start()
	return http.ListenAndServe(addr, requests.Wrap(mux))
}

const haproxyConfig = `
defaults
  mode http
  retries 0
  timeout connect 30s
  timeout client 60s
  timeout server 60s
listen app
  bind %s
  balance roundrobin
  option httpchk /readyz
  default-server check inter 1s fall 2 rise 1
`

// start returns the addresses of HAProxy and of its four replicas.
func start(t *testing.T, mode health.Mode) (front string, addrs []string) {
	haproxy := lab.Need(t, "haproxy", "apt-get install haproxy")
	front = lab.Addr(t)
	config, peers := fmt.Sprintf(haproxyConfig, front), ""
	for i := range 4 {
		addrs = append(addrs, lab.Addr(t))
		config += fmt.Sprintf("  server s%d %s\n", i, addrs[i])
		peers += " http://" + addrs[i] + "/witness"
	}
	for _, addr := range addrs {
		cmd := exec.Command(os.Args[0])
		cmd.Env = []string{"REPLICA=" + addr, "PEERS=" + peers, "HEALTH_TRAFFIC_MODE=" + mode.String()}
		lab.Run(t, cmd)
		lab.Await(t, "the replica is ready", lab.Answers("http://"+addr+"/readyz", 200))
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	lab.Run(t, exec.Command(haproxy, "-db", "-f", file))
	lab.Await(t, "HAProxy serves", lab.Answers("http://"+front, 200))
	return front, addrs
}

// load posts 80 requests a second, and returns the share that failed.
func load(t *testing.T, front string, d time.Duration) float64 {
	sent, lost := 0, 0
	for end, tick := time.Now().Add(d), time.Tick(time.Second/80); time.Now().Before(end); <-tick {
		resp, err := http.Post("http://"+front, "", nil)
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		if sent++; resp.StatusCode != http.StatusOK {
			lost++
		}
	}
	t.Logf("%d of %d requests lost", lost, sent)
	return float64(lost) / float64(sent)
}

func TestOneBrokenReplicaBehindHAProxy(t *testing.T) {
	for _, mode := range []health.Mode{health.Off, health.Enforce} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			front, addrs := start(t, mode)
			require.Zero(t, load(t, front, 2*time.Second))
			lab.Get("http://" + addrs[0] + "/break")
			lost := load(t, front, *length)
			if mode == health.Off {
				assert.InDelta(t, 0.25, lost, 0.02)
				return
			}
			assert.Less(t, lost, 0.15)

			// The fault spreads to all. Nobody else leaves, and the first comes back.
			for _, addr := range addrs {
				lab.Get("http://" + addr + "/break")
			}
			lab.Await(t, "all stay for a shared outage", func() bool {
				load(t, front, time.Second)
				for _, addr := range addrs[1:] {
					code, _ := lab.Get("http://" + addr + "/readyz")
					require.Equal(t, 200, code)
				}
				_, text := lab.Get("http://" + addrs[0] + "/readyz?verbose")
				return strings.Contains(text, "shared outage")
			})
		})
	}
}
