package witness_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

// A cluster is replicas with several dependencies, which come and go.
type cluster struct {
	t    *testing.T
	cfg  witness.Config
	deps []string

	members []*member
	born    int
	listed  atomic.Pointer[[]string]
	byHost  sync.Map
}

type member struct {
	cluster  *cluster
	host     string
	reg      *health.Registry
	deps     map[string]*healthtest.Fake
	load     health.Gate // a check that is not guarded
	fleet    *witness.Fleet
	zone     atomic.Int32 // packets between zones are dropped
	gone     atomic.Bool
	requests atomic.Int64
}

const deadZone = -1

// start returns once n replicas with the default timings have met.
func (c *cluster) start(n int) *cluster {
	for range n {
		c.members = append(c.members, c.newMember())
	}
	c.relist()
	for _, m := range c.members {
		m.reg.Start()
	}
	elapse(time.Second)
	return c
}

func (c *cluster) newMember() *member {
	c.born++
	m := &member{cluster: c, host: fmt.Sprint("r", c.born), deps: map[string]*healthtest.Fake{}}
	m.reg = health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})
	c.t.Cleanup(m.reg.Close)
	m.load.Open()
	require.NoError(c.t, m.reg.Register(health.Check{Name: "load", Checker: &m.load, Interval: time.Hour}))

	cfg := c.cfg
	cfg.Client = &http.Client{Transport: m}
	cfg.Peers = witness.PeersFunc(func(context.Context) ([]string, error) { return *c.listed.Load(), nil })
	var err error
	m.fleet, err = witness.NewFleet(m.reg, cfg)
	require.NoError(c.t, err)
	for _, name := range c.deps {
		m.deps[name] = new(healthtest.Fake)
		require.NoError(c.t, m.reg.Register(health.Check{Name: name, Checker: m.fleet.Guard(name, m.deps[name]), Grace: grace}))
	}
	c.byHost.Store(m.host, m)
	return m
}

func (c *cluster) relist() {
	var listed []string
	for _, m := range c.members {
		listed = append(listed, "http://"+m.host)
	}
	c.listed.Store(&listed)
}

// replace ends a member, and puts a new one in its place, not yet started.
func (c *cluster) replace(i int) *member {
	c.members[i].reg.Close()
	c.members[i].gone.Store(true)
	c.members[i] = c.newMember()
	c.relist()
	return c.members[i]
}

func (m *member) RoundTrip(req *http.Request) (*http.Response, error) {
	m.requests.Add(1)
	found, _ := m.cluster.byHost.Load(req.URL.Host)
	switch peer := found.(*member); {
	case peer.zone.Load() != m.zone.Load():
		return silence(req)
	case peer.gone.Load():
		return fails(syscall.ECONNREFUSED)(req)
	default:
		return serve(peer.fleet)(req)
	}
}

func (m *member) err(dep string) error {
	res, _ := m.reg.Result(dep)
	return res.Err
}

// left reports whether a witness has taken the member out.
func (m *member) left() bool {
	return !m.reg.IsReady() && slices.ContainsFunc(m.reg.Report(health.Readiness).Checks, func(res health.Result) bool {
		return res.Status == health.Fail && errors.Is(res.Err, witness.ErrCutOff)
	})
}

func countLeft(members []*member) (n int) {
	for _, m := range members {
		if m.left() && !m.reg.IsClosed() {
			n++
		}
	}
	return n
}

func lose(dep string, members ...*member) {
	for _, m := range members {
		m.deps[dep].Fail(errDown)
	}
}
