package fleet

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

// A shop is a fleet of the program in testdata/shop, of either release.
type shop struct {
	t     *testing.T
	addrs []string
}

func newShop(t *testing.T, places int) *shop {
	s := &shop{t: t}
	for range places {
		s.addrs = append(s.addrs, lab.Addr(t))
	}
	return s
}

// start runs a replica, waits until it is ready, and sends it twenty requests a second from then on.
func (s *shop) start(place int, program string) (stop func()) {
	cmd := exec.Command(program, s.addrs[place])
	cmd.Env = append(os.Environ(), "HEALTH_PEERS="+strings.Join(s.addrs, ","), "HEALTH_PEER_TOKEN=a-secret-of-the-shop")
	if filepath.Base(program) == "today" {
		cmd.Env = append(cmd.Env, "HEALTH_VERSION=v2")
	}
	process := lab.Run(s.t, cmd)
	lab.Await(s.t, "the replica is ready", s.isReady(place))

	ctx, cancel := context.WithCancel(s.t.Context())
	client := &http.Client{Transport: new(http.Transport)}
	var requests sync.WaitGroup
	s.t.Cleanup(requests.Wait)
	requests.Go(func() {
		for pace := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-pace {
			requests.Go(func() {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.addrs[place]+"/items", nil)
				if resp, err := client.Do(req); err == nil {
					_ = resp.Body.Close()
				}
			})
		}
	})
	return func() {
		cancel()
		assert.NoError(s.t, process.Kill())
	}
}

func (s *shop) isReady(place int) func() bool {
	return lab.Answers("http://"+s.addrs[place]+"/readyz", http.StatusOK)
}

// assertLeaves breaks a replica, and waits until it has left for its requests, and it alone.
func (s *shop) assertLeaves(place int, fault string, others ...int) {
	require.True(s.t, lab.Answers("http://"+s.addrs[place]+"/break/"+fault, http.StatusOK)())
	began := time.Now()
	lab.Await(s.t, "the broken replica leaves", func() bool {
		time.Sleep(200 * time.Millisecond) // Each look makes a new connection.
		status, body := lab.Get("http://" + s.addrs[place] + "/readyz?verbose")
		return status == http.StatusServiceUnavailable && strings.Contains(body, "[-]traffic")
	})
	s.t.Log("it left after", time.Since(began).Round(100*time.Millisecond))
	for _, other := range others {
		assert.True(s.t, s.isReady(other)())
	}
}

// The cases run at once, as they mostly wait.
func TestRequestsAreJudgedInAFleetOfTwoReleases(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	old, today := buildReleased(t, "shop"), filepath.Join(t.TempDir(), "today")
	out, err := exec.Command("go", "build", "-o", today, "./testdata/shop").CombinedOutput()
	require.NoError(t, err, "%s", out)

	var cases sync.WaitGroup
	defer cases.Wait()
	run := func(name string, test func(t *testing.T)) { cases.Go(func() { t.Run(name, test) }) }
	for _, fault := range []string{"fails", "hangs"} {
		for name, programs := range map[string][]string{"a new replica": {today, old, old}, "an old replica": {old, today, today}} {
			run(name+" "+fault, func(t *testing.T) {
				s := newShop(t, 3)
				for _, place := range []int{2, 1, 0} {
					s.start(place, programs[place])
				}
				s.assertLeaves(0, fault, 1, 2)
			})
		}
	}

	run("the first rollout completes", func(t *testing.T) {
		s := newShop(t, 6)
		stops := []func(){s.start(0, old), s.start(1, old), s.start(2, old)}
		began := time.Now()
		for i, stopOld := range stops {
			s.start(3+i, today)
			stopOld()
		}
		t.Log("it took", time.Since(began).Round(100*time.Millisecond))
		s.assertLeaves(3, "fails", 4, 5)
	})
}
