package traffic_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/healthtest"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// This file is a model of a cluster. The registries, witnesses, checkers and drainers are real. The
// kubelet, the balancer, the name server, the clients and the handlers are modelled.

const (
	tick  = 50 * time.Millisecond
	quick = 20 * time.Millisecond
)

// A call is one request, and a reply is what a handler makes of it.
type (
	call struct {
		route  string
		client *client
	}
	reply struct {
		after   time.Duration
		fails   bool
		refuses bool
	}
	handler func(p *pod, c call) reply
)

func answersQuickly(*pod, call) reply  { return reply{after: quick} }
func failsEverything(*pod, call) reply { return reply{after: quick, fails: true} }
func answersAfter(d time.Duration) handler {
	return func(*pod, call) reply { return reply{after: d} }
}

type pod struct {
	w       *world
	host    string
	version string
	reg     *health.Registry
	checker *traffic.Checker
	fleet   *witness.Fleet
	drainer *drain.Drainer
	db      healthtest.Fake
	handler handler
	isDeaf  atomic.Bool // No answer of a peer reaches it.

	capacity float64 // It is in requests a second. Zero means no limit.
	busyTill time.Time
	served   int

	// These are what Kubernetes knows.
	inService    bool
	failedProbes int
	probePhase   int
	deletedAt    time.Time

	timesOut int // This is how often it has left for its requests.
	isOut    bool
}

// A client sends requests at a steady average rate.
type client struct {
	addr     string
	rate     float64
	routes   []string
	patience time.Duration // Zero means ten seconds.
	keeps    bool          // It keeps its connection.
	pinned   *pod          // It asks for this very pod.

	owed  float64
	at    *pod
	moves atomic.Bool
	conn  *drain.Client
}

type world struct {
	t       *testing.T
	rng     *rand.Rand
	pods    []*pod
	ready   []*pod
	clients []*client
	ticks   int
	born    int
	hosts   sync.Map
	listed  atomic.Pointer[[]string]
	dbDown  bool

	// everySecond may be nil.
	everySecond func()

	sent, lost, slow int
}

// newWorld returns n pods of the version "old", with twenty requests a second for each, from eight clients.
func newWorld(t *testing.T, n int, seed uint64) *world {
	w := &world{t: t, rng: rand.New(rand.NewPCG(seed, uint64(n)))}
	w.listed.Store(new([]string))
	for range n {
		w.newPod("old", answersQuickly)
	}
	w.relist()
	for _, p := range w.pods {
		p.reg.Start()
	}
	for range 8 {
		w.addClient(&client{rate: 20 * float64(n) / 8, routes: []string{"GET /items", "GET /items", "POST /orders"}})
	}
	t.Cleanup(func() { time.Sleep(time.Minute) }) // The requests in hand end.
	return w
}

func (w *world) addClient(c *client) *client {
	c.addr = fmt.Sprintf("192.0.2.%d:5000", len(w.clients))
	c.owed = w.rng.Float64()
	w.clients = append(w.clients, c)
	return c
}

func (w *world) newPod(version string, h handler) *pod {
	w.born++
	p := &pod{w: w, host: fmt.Sprint("pod-", w.born), version: version, handler: h, probePhase: w.rng.IntN(int(2 * time.Second / tick))}
	p.reg = health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})
	w.t.Cleanup(p.reg.Close)
	var err error
	p.fleet, err = witness.NewFleet(p.reg, witness.Config{
		Peers:   witness.PeersFunc(func(context.Context) ([]string, error) { return *w.listed.Load(), nil }),
		Token:   "secret",
		Version: version,
		Client:  &http.Client{Transport: p},
	})
	require.NoError(w.t, err)
	p.drainer, err = drain.New(p.reg, drain.Config{})
	require.NoError(w.t, err)
	p.checker = traffic.New(p.fleet, traffic.Config{})
	if w.dbDown {
		p.db.Fail(errBroken)
	}
	require.NoError(w.t, p.reg.Register(
		health.Check{Name: "db", Checker: p.fleet.GuardStateless("db", &p.db), Grace: 30 * time.Second, Timeout: 5 * time.Second},
		health.Check{Name: "traffic", Checker: p.checker},
		health.Check{Name: "handlers", Checker: p.checker.Handlers(), Probes: health.Liveness},
		health.Check{Name: "rollout", Checker: p.checker.Rollout()},
	))
	w.hosts.Store(p.host, p.fleet)
	w.pods = append(w.pods, p)
	return p
}

// addPod starts a further pod, which the name server lists at its next refresh.
func (w *world) addPod(version string, h handler) *pod {
	p := w.newPod(version, h)
	p.reg.Start()
	return p
}

func (w *world) relist() {
	var urls []string
	for _, p := range w.pods {
		urls = append(urls, "http://"+p.host)
	}
	w.listed.Store(&urls)
}

func (p *pod) RoundTrip(req *http.Request) (*http.Response, error) {
	peer, up := p.w.hosts.Load(req.URL.Host)
	if !up || p.isDeaf.Load() {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	recorder := httptest.NewRecorder()
	peer.(http.Handler).ServeHTTP(recorder, req)
	return recorder.Result(), nil
}

func (w *world) setDatabase(down bool) {
	w.dbDown = down
	for _, p := range w.pods {
		if down {
			p.db.Fail(errBroken)
		} else {
			p.db.Pass()
		}
	}
}

// delete takes a pod out of its Service at once. It serves for seven seconds more, and is then silent.
func (p *pod) delete() {
	p.deletedAt, p.inService = time.Now(), false
	p.reg.Drain()
}

func (w *world) pass(d time.Duration) {
	for range d / tick {
		w.ticks++
		w.runKubernetes()
		for _, c := range w.clients {
			for c.owed += c.rate * tick.Seconds() * 2 * w.rng.Float64(); c.owed >= 1; c.owed-- {
				w.send(c)
			}
		}
		time.Sleep(tick)
		synctest.Wait()
	}
}

// runKubernetes does what the kubelet does with the example's manifest. The name server's answer is 30s old at most.
func (w *world) runKubernetes() {
	const ticksPerProbe = int(2 * time.Second / tick)
	w.ready = w.ready[:0]
	w.pods = slices.DeleteFunc(w.pods, func(p *pod) bool {
		isGone := !p.deletedAt.IsZero() && time.Since(p.deletedAt) >= 7*time.Second
		if isGone {
			w.hosts.Delete(p.host)
			p.reg.Close()
		}
		return isGone
	})
	for _, p := range w.pods {
		if w.ticks%ticksPerProbe == p.probePhase && p.deletedAt.IsZero() {
			p.probe()
		}
		if p.inService {
			w.ready = append(w.ready, p)
		}
	}
	if w.ticks%(15*ticksPerProbe) == 0 {
		w.relist()
	}
	if w.ticks%(ticksPerProbe/2) == 0 && w.everySecond != nil {
		w.everySecond()
	}
}

func (p *pod) probe() {
	p.failedProbes++
	if p.reg.IsReady() {
		p.failedProbes, p.inService = 0, true
	} else if p.failedProbes >= 2 {
		p.inService = false
	}
	isOut := p.failedProbes > 0 && p.result("traffic").Status == health.Fail
	if isOut && !p.isOut {
		p.timesOut++
		p.w.t.Logf("%s: %s is out: %v", time.Now().Format(time.TimeOnly), p.host, p.result("traffic").Err)
	}
	p.isOut = isOut
}

func (p *pod) result(check string) health.Result {
	res, _ := p.reg.Result(check)
	return res
}

// target returns the pod that a client's next request goes to, or nil.
func (w *world) target(c *client) *pod {
	if c.pinned != nil {
		return c.pinned
	}
	if c.at != nil && !c.moves.Swap(false) && c.at.deletedAt.IsZero() {
		return c.at
	}
	if len(w.ready) == 0 {
		return nil
	}
	p := w.ready[w.rng.IntN(len(w.ready))]
	if c.keeps {
		w.connect(c, p)
	}
	return p
}

// connect gives a client that keeps its connection a new one.
func (w *world) connect(c *client, p *pod) {
	if c.conn != nil {
		c.conn.Gone()
	}
	c.at, c.conn = p, p.drainer.Track(func(bool) { c.moves.Store(true) })
}

func (w *world) send(c *client) {
	w.sent++
	p := w.target(c)
	if p == nil {
		w.lost++
		return
	}
	route := c.routes[w.rng.IntN(len(c.routes))]
	r := p.handler(p, call{route, c})
	p.served++
	patience := c.patience
	if patience == 0 {
		patience = 10 * time.Second
	}
	if p.capacity > 0 {
		queue := max(time.Until(p.busyTill), 0)
		r.after += queue
		if queue < patience { // A handler whose client has gone does no work.
			p.busyTill = time.Now().Add(queue + time.Duration(float64(time.Second)/p.capacity))
		}
	}
	switch {
	case r.fails || r.refuses || r.after > patience:
		w.lost++
	case r.after >= 10*quick:
		w.slow++
	}

	ctx, giveUp := context.Background(), func() {}
	if r.after > patience {
		ctx, giveUp = context.WithCancel(ctx)
	}
	_, request := p.checker.Begin(ctx, route, c.addr)
	time.AfterFunc(min(r.after, patience), func() {
		giveUp()
		switch {
		case r.after == never:
		case r.after > patience:
			request.End(ctx.Err())
		case r.fails:
			request.Fail("status 500")
		case r.refuses:
			request.Refuse("status 404")
		default:
			request.End(nil)
		}
	})
}

// never is the time of a handler that does not return even when its client has gone.
const never = 1000 * time.Hour

// until returns how long it took for a condition to hold.
func (w *world) until(limit time.Duration, what string, holds func() bool) (took time.Duration) {
	w.t.Helper()
	for ; !holds(); took += 5 * tick {
		if took >= limit {
			for _, p := range w.pods[:min(len(w.pods), 6)] {
				w.t.Log(p.host, p.version, p.result("db").Err, "|", p.result("traffic").Err, "|", p.result("rollout").Err)
			}
			w.t.Fatalf("after %v, it is not so that %s", limit, what)
		}
		w.pass(5 * tick)
	}
	return took
}

func (p *pod) hasLeft() bool { return !p.reg.IsReady() }

func (w *world) timesOut() (n int) {
	for _, p := range w.pods {
		n += p.timesOut
	}
	return n
}

// measure returns the shares of the requests that are lost, and slow, while f runs.
func (w *world) measure(f func()) (lost, slow float64) {
	w.sent, w.lost, w.slow = 0, 0, 0
	f()
	return float64(w.lost) / float64(w.sent), float64(w.slow) / float64(w.sent)
}

func (w *world) multiplyLoad(factor float64) {
	for _, c := range w.clients {
		c.rate *= factor
	}
}

// keepConnections replaces the clients by n that keep theirs, with the same load.
func (w *world) keepConnections(n int) {
	model := w.clients[0]
	rate := model.rate * float64(len(w.clients)) / float64(n)
	w.clients = nil
	for range n {
		w.addClient(&client{rate: rate, routes: model.routes, keeps: true})
	}
}

// inWorlds runs a test in warm fleets of those sizes. With -full it tries more seeds.
func inWorlds(t *testing.T, sizes []int, test func(t *testing.T, w *world)) {
	seeds := uint64(1)
	if *full {
		seeds = 10
	}
	for _, n := range sizes {
		for seed := range seeds {
			t.Run(fmt.Sprint(n, " replicas, seed ", seed), func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) {
					w := newWorld(t, n, seed)
					w.pass(75 * time.Second)
					test(t, w)
				})
			})
		}
	}
}
