package witness

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/bearer"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// A Fleet is this replica's view of the others, for all the dependencies that
// they share. It is the [net/http.Handler] that peers ask: mount it where the
// URLs of Config.Peers lead. One round of asking serves every guarded check.
type Fleet struct {
	cfg    Config
	id     string
	client *httpcall.Client
	reg    *health.Registry
	log    logqueue.Queue

	tokens       *bearer.Tokens
	directory    directory
	listed       listedAddrs
	viewer       viewer
	known        atomic.Pointer[knownState]
	consumerHint sync.Once

	roster roster // It belongs to whoever has the turn to ask.

	mu         sync.Mutex
	guards     []*guard // These are in the reply.
	asking     bool     // Somebody has the turn.
	pace       pace
	nextSurvey time.Time
	contact    contact

	// lastAnswer is when a peer last answered, however late. lastUnanswered is when the latest
	// request was sent that has got no answer at all.
	lastAnswer, lastUnanswered time.Time

	lastRound  roundFacts
	invitation invitation
	trouble    error // It says why no peer could be reached when last asked.
}

// NewFleet returns a fleet for the replica whose checks are in reg. It asks
// nobody until a guarded check runs.
func NewFleet(reg *health.Registry, cfg Config) (*Fleet, error) {
	cfg.MinPassing = cmp.Or(cfg.MinPassing, 0.5)
	cfg.SettleAfter = cmp.Or(cfg.SettleAfter, 30*time.Second)
	if reg != nil {
		_, version := reg.Variable("VERSION")
		cfg.Version = cmp.Or(version, cfg.Version)
	}
	err := cfg.mistakes()
	if reg == nil {
		err = errors.Join(errors.New("witness: the registry is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	f := &Fleet{
		cfg:    cfg,
		id:     rand.Text(),
		client: httpcall.New(cfg.Client, nil),
		reg:    reg,
		tokens: bearer.New(cfg.Token),
	}
	f.directory.source.Store(&source{cfg.Peers})
	f.log.Logger = reg.Logger()
	f.roster = newRoster(&f.directory)
	reg.SetPeers(advisor{f})
	return f, nil
}

// Self returns this replica as its peers know it.
func (f *Fleet) Self() Asker { return Asker{ID: f.id, Version: f.cfg.Version} }

// Reconfigure replaces Config.Peers and Config.Token while the replica runs. After a
// mistake it changes neither. A new token reaches the replicas at different times, so
// for five minutes the old one is still accepted, and is sent to peers that refuse the new one.
func (f *Fleet) Reconfigure(peers Peers, token string) error {
	cfg := f.cfg
	cfg.Peers, cfg.Token = peers, token
	if err := cfg.mistakes(); err != nil {
		return err
	}
	f.tokens.Set(token)
	f.directory.source.Store(&source{peers})

	f.mu.Lock()
	defer f.mu.Unlock()
	f.nextSurvey = time.Time{}
	return nil
}

// Guard wraps a checker so that it fails only if the fault is this replica's own,
// and enough peers can take its traffic. Otherwise the failure is excused.
// Register the result, which reports any mistake made here.
//
// Peers know the dependency by name, which has the form of a check's.
//
// The inner checker gets two thirds of each attempt's time; the rest is for
// asking. The check's MaxCalls applies to it, and so does its own RetryAfter, even
// through Refresh. An error that is marked NoGrace or Excused, and any before its
// first pass, is returned as it is.
func (f *Fleet) Guard(name string, inner health.Checker) health.Checker {
	return f.guard(name, inner, stateful)
}

// GuardStateless is [Fleet.Guard] for a dependency from which a replica keeps nothing,
// such as a database. A replica that has never reached it serves too, while the peers
// that have reached it report a shared outage. It leaves if they recover and it does not.
func (f *Fleet) GuardStateless(name string, inner health.Checker) health.Checker {
	return f.guard(name, inner, stateless)
}

func (f *Fleet) guard(name string, inner health.Checker, r role) *guard {
	g := f.newGuard(name, r)
	g.inner = inner
	if validate.IsNil(inner) {
		g.mistake = errors.New("witness: the inner checker is nil")
	}
	f.offer(g)
	return g
}

func (f *Fleet) newGuard(name string, r role) *guard {
	g := &guard{fleet: f, name: name, role: r, period: defaultPeriod}
	if !validate.Name(name) {
		g.mistake = fmt.Errorf("witness: the name %s must be 1 to 128 letters, digits, '-', '_' or '.'",
			safetext.Quote(name))
	}
	return g
}
