//go:build linux && soak

// Package soak runs a service through random faults on a real cluster:
//
//	go test -tags soak ./internal/lab/soak -v -timeout 0
package soak

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/internal/lab"
)

var (
	length = flag.Duration("soak", 10*time.Minute, "how long to soak")
	seed   = flag.Uint64("seed", 1, "seed for the faults")
)

const either = 0

// paths are the registry's readiness, a group of one of its checks, and a group of
// a check that has a witness.
var paths = [...]string{"/readyz", "/ready/etcd", "/ready/witnessed"}

type soak struct {
	t       *testing.T
	rng     *rand.Rand
	cluster *lab.Cluster
	link    lab.Link
	service *lab.Process
	url     string
	vars    string // the directory that the service follows

	// What each path must say. A new pointer marks a new period, and an answer is
	// judged only if it was asked and given within one.
	want   atomic.Pointer[[len(paths)]int]
	judged atomic.Int64
}

func (s *soak) expect(registry, group, witnessed int) {
	s.want.Store(&[...]int{registry, group, witnessed})
}

// set writes a variable, and waits until the service has logged the text once more.
func (s *soak) set(name, value, logs string) {
	before := strings.Count(s.service.Output.String(), logs)
	require.NoError(s.t, os.WriteFile(filepath.Join(s.vars, name), []byte(value+"\n"), 0o600))
	lab.Await(s.t, "the service logs "+logs, func() bool { return strings.Count(s.service.Output.String(), logs) > before })
	s.says("")() // an answer takes the lock, so the verdict has been published
}

// last lets a fault that has been staged go on for d.
func (s *soak) last(d time.Duration) {
	lab.Hold(s.t, d, "every answer is right", func() bool { return !s.t.Failed() })
}

func (s *soak) heal() { require.NoError(s.t, s.link.Heal()) }

func (s *soak) blip(cut func()) {
	cut()
	s.last(time.Duration(s.rng.Int64N(int64(grace / 2)))) // the rest is for reconnecting
	s.heal()
}

// outage lasts until every verdict shows it. witnessed is what that path must say
// in the end: the fault is either the service's own, or everyone's.
func (s *soak) outage(cut, heal func(), witnessed int) {
	began, meanwhile := time.Now(), map[int]int{200: 200, 503: either}[witnessed]
	timer := time.AfterFunc(grace-interval, func() { s.expect(either, either, meanwhile) })
	defer timer.Stop()
	cut()
	s.last(interval + grace + 2*timeout - time.Since(began) + time.Second/2) // the half: for the fault to take hold
	s.expect(503, 503, meanwhile)
	lab.Await(s.t, "the witness has decided", lab.Answers(s.url+paths[2], witnessed))
	s.expect(503, 503, witnessed)
	s.last(2 * time.Second)
	s.expect(either, either, meanwhile)
	heal()
}

// backOut stops enforcing one check after the other in an outage, and goes back.
func (s *soak) backOut() {
	mode := []string{"observe", "off"}[s.rng.IntN(2)]
	s.expect(503, either, 503)
	s.set("HEALTH_ETCD_MODE", mode, "check=etcd from=enforce")
	s.expect(503, 200, 503)
	s.last(time.Second)
	s.expect(either, 200, 503)
	s.set("HEALTH_ROUTES_MODE", mode, "check=routes from=enforce")
	s.expect(200, 200, 503)
	s.last(2 * time.Second)
	s.expect(either, either, either)
	s.set("HEALTH_ETCD_MODE", "", "check=etcd from="+mode)
	s.set("HEALTH_ROUTES_MODE", "", "check=routes from="+mode)
	s.heal()
}

func (s *soak) maintenance() {
	s.expect(either, either, either)
	s.set("HEALTH_MAINTENANCE", "true", "health maintenance:")
	s.expect(503, 503, 503)
	s.blip(s.link.Refuse)
	s.last(3 * time.Second)
	s.expect(either, either, either)
	s.set("HEALTH_MAINTENANCE", "false", "health maintenance is over")
}

func (s *soak) freeze(meanwhile func()) {
	require.NoError(s.t, s.service.Signal(syscall.SIGSTOP))
	meanwhile()
	s.last(grace + 3*time.Second)
	require.NoError(s.t, s.service.Signal(syscall.SIGCONT))
}

func (s *soak) faults() map[string]func() {
	restart := func(members ...int) func() { return func() { require.NoError(s.t, s.cluster.Start(members...)) } }
	return map[string]func(){
		"short refusal":    func() { s.blip(s.link.Refuse) },
		"short blackhole":  func() { s.blip(s.link.Blackhole) },
		"one endpoint":     func() { s.blip(s.link[s.rng.IntN(3)].Blackhole) },
		"long refusal":     func() { s.outage(s.link.Refuse, s.heal, 503) },
		"long blackhole":   func() { s.outage(s.link.Blackhole, s.heal, 503) },
		"quorum lost":      func() { s.outage(func() { s.cluster.Stop(0, 1) }, restart(0, 1), 200) },
		"check backed out": func() { s.outage(s.link.Refuse, s.backOut, 503) },
		"maintenance":      s.maintenance,
		"bad value": func() {
			s.set("HEALTH_ETCD_GRACE", "soon", "cannot be applied")
			s.blip(s.link.Refuse)
			s.set("HEALTH_ETCD_GRACE", "", "apply again")
		},
		"leader dies": func() {
			leader := s.cluster.Leader()
			s.cluster.Stop(leader)
			s.last(grace + time.Second)
			restart(leader)()
		},
		"member partitioned": func() {
			member := s.rng.IntN(3)
			s.cluster.Isolate(member)
			s.last(grace + 2*timeout)
			s.cluster.Rejoin(member)
		},
		"frozen": func() { s.freeze(func() {}) },
		"frozen in a window": func() {
			s.link.Blackhole()
			lab.Await(s.t, "the window opens", s.says("tolerated by grace"))
			s.freeze(s.heal)
		},
	}
}

func (s *soak) says(text string) func() bool {
	return func() bool { _, body := lab.Get(s.url + "/readyz?verbose"); return strings.Contains(body, text) }
}

func (s *soak) settle() {
	lab.Await(s.t, "all checks pass", s.says("[+]etcd ok\n[+]routes ok\n[+]witnessed ok\nreadyz check passed"))
	s.expect(200, 200, 200)
	lab.Await(s.t, "there is a leader", func() bool { return s.cluster.Leader() >= 0 })
	s.last(3 * time.Second) // for every connection to come back
}

func (s *soak) probe(ctx context.Context) {
	for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil && !s.t.Failed(); <-tick {
		for i, path := range paths {
			want := s.want.Load()
			code, body := lab.Get(s.url + path)
			if want == s.want.Load() && want[i] != either {
				assert.Equal(s.t, want[i], code, "%s: %s", path, body)
				s.judged.Add(1)
			}
		}
		code, body := lab.Get(s.url + "/livez")
		assert.Equal(s.t, 200, code, body)
	}
}

// usage returns goroutines, descriptors and KiB of heap: the least of some
// samples, which leaves out what requests under way are using.
func (s *soak) usage() (least [3]int) {
	for i := range 10 {
		var u [3]int
		_, body := lab.Get(s.url + "/usage")
		_, err := fmt.Sscan(body, &u[0], &u[1], &u[2])
		require.NoError(s.t, err)
		for j := range u {
			if i == 0 || u[j] < least[j] {
				least[j] = u[j]
			}
		}
	}
	return least
}

// startPeer starts a replica with a direct line to etcd, and returns its witness's URL.
func (s *soak) startPeer(service string) string {
	reg, mux := healthtest.NewWith(s.t, health.Config{Logger: slog.New(slog.DiscardHandler)}), http.NewServeMux()
	server := httptest.NewServer(mux)
	s.t.Cleanup(server.Close)
	require.NoError(s.t, addWitness(reg, mux, lab.Dial(s.t, s.cluster.Endpoints()...), false, []string{"http://" + service + "/witness"}))
	return server.URL + "/witness"
}

func TestSoak(t *testing.T) {
	t.Parallel()
	s := &soak{t: t, rng: rand.New(rand.NewPCG(*seed, 0))}
	s.cluster = lab.ClusterFor(t, lab.Options{Members: 3})
	s.link = lab.LinkFor(t, s.cluster.Endpoints()...)
	addr, cmd := lab.Addr(t), exec.Command(os.Args[0])
	s.vars = t.TempDir()
	cmd.Env = append(os.Environ(), "SOAK_VARS="+s.vars, "SOAK_PEERS="+s.startPeer(addr)+" "+s.startPeer(addr),
		"SOAK_ADDR="+addr, "SOAK_ETCD="+strings.Join(s.link.Addrs(), " "))
	s.service, s.url = lab.Run(t, cmd), "http://"+addr
	writer := lab.Dial(t, s.cluster.Endpoints()...)
	s.settle()

	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	defer s.service.Signal(syscall.SIGCONT) //nolint:errcheck // only matters after a failure
	for range 4 {
		wg.Go(func() { s.probe(ctx) })
	}
	wg.Go(func() {
		for tick := time.Tick(200 * time.Millisecond); ctx.Err() == nil; <-tick {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			_, _ = writer.Put(ctx, []string{"/routes/a", "/elsewhere"}[rand.N(2)], "x") // fails without a quorum
			cancel()
		}
	})

	first, faults, count := s.usage(), s.faults(), 0
	last, names := first, slices.Sorted(maps.Keys(faults))
	for end := time.Now().Add(*length); time.Now().Before(end); count++ {
		if count%len(names) == 0 { // each kind comes up once in a round
			s.rng.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		}
		name := names[count%len(names)]
		faults[name]()
		s.settle()
		last = s.usage()
		t.Logf("%-20s goroutines, descriptors, heap KiB: %v", name, last)
	}
	t.Logf("%d faults, %d answers judged; usage from %v to %v", count, s.judged.Load(), first, last)
	assertNoGrowth(t, first, last)
}

func assertNoGrowth(t *testing.T, first, last [3]int) {
	assert.LessOrEqual(t, last[0], first[0]+10, "goroutines")
	assert.LessOrEqual(t, last[1], first[1]+4, "descriptors")
	assert.LessOrEqual(t, last[2], first[2]+1024, "heap")
}
