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

	stateless      bool
	grouped        bool // the dependencies hold back only one group
	likeKubernetes bool // DNS is cached for 30s, and a deleted pod is silent

	cacheMu  sync.Mutex
	cached   []string
	cachedAt time.Time

	delay atomic.Int64 // Every answer takes this long.

	members []*member
	born    int
	listed  atomic.Pointer[[]string]
	byHost  sync.Map
}

type member struct {
	cluster *cluster
	host    string
	reg     *health.Registry
	deps    map[string]*healthtest.Fake
	load    health.Gate // a check that is not guarded
	fleet   *witness.Fleet
	pool    interface {
		IsReady() bool
	} // the registry, or the group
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
	cfg.Peers = witness.PeersFunc(c.lookup)
	var err error
	m.fleet, err = witness.NewFleet(m.reg, cfg)
	require.NoError(c.t, err)
	guard := m.fleet.Guard
	if c.stateless {
		guard = m.fleet.GuardStateless
	}
	for _, name := range c.deps {
		m.deps[name] = new(healthtest.Fake)
		require.NoError(c.t, m.reg.Register(health.Check{Name: name, Checker: guard(name, m.deps[name]), Grace: grace, GroupOnly: c.grouped}))
	}
	if m.pool = m.reg; c.grouped {
		m.pool, err = m.reg.Group("pool", append([]string{"load"}, c.deps...)...)
		require.NoError(c.t, err)
	}
	c.byHost.Store(m.host, m)
	return m
}

func (c *cluster) lookup(context.Context) ([]string, error) {
	c.cacheMu.Lock()
	defer c.cacheMu.Unlock()
	if !c.likeKubernetes || time.Since(c.cachedAt) >= 30*time.Second {
		c.cached, c.cachedAt = *c.listed.Load(), time.Now()
	}
	return c.cached, nil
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
	if delay := time.Duration(m.cluster.delay.Load()); delay > 0 {
		select {
		case <-time.After(delay):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	found, _ := m.cluster.byHost.Load(req.URL.Host)
	switch peer := found.(*member); {
	case peer.zone.Load() != m.zone.Load(), peer.gone.Load() && m.cluster.likeKubernetes:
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
	return !m.pool.IsReady() && slices.ContainsFunc(m.cluster.deps, func(dep string) bool {
		res, _ := m.reg.Result(dep)
		return res.Status == health.Fail && res.Mode == health.Enforce && errors.Is(res.Err, witness.ErrCutOff)
	})
}

func countReady(members []*member) (n int) {
	for _, m := range members {
		if m.pool.IsReady() {
			n++
		}
	}
	return n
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
