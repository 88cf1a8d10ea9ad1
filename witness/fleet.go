package witness

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/httpcall"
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

	mu      sync.Mutex
	guards  []*guard
	contact contact
	trouble error // why no peer could be reached when last asked

	asking     bool // whoever set this owns roster
	roster     roster
	pace       pace
	nextSurvey time.Time
}

// NewFleet returns a fleet for the replica whose checks are in reg. It asks
// nobody until a guarded check runs.
func NewFleet(reg *health.Registry, cfg Config) (*Fleet, error) {
	cfg.MinPassing = cmp.Or(cfg.MinPassing, 0.5)
	cfg.SettleAfter = cmp.Or(cfg.SettleAfter, 30*time.Second)
	err := cfg.mistakes()
	if reg == nil {
		err = errors.Join(errors.New("witness: the registry is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	return &Fleet{cfg: cfg, id: rand.Text(), client: httpcall.New(cfg.Client, nil), reg: reg, roster: newRoster(cfg.Peers)}, nil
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
	g := &guard{fleet: f, name: name, inner: inner, beat: defaultBeat}
	f.mu.Lock()
	defer f.mu.Unlock()
	size := len(name) + entryOverhead
	for _, other := range f.guards {
		size += len(other.name) + entryOverhead
	}
	switch {
	case validate.IsNil(inner):
		g.mistake = errors.New("witness: the inner checker is nil")
	case !validate.Name(name):
		g.mistake = fmt.Errorf("witness: the name %s must be 1 to 128 letters, digits, '-', '_' or '.'", safetext.Quote(name))
	case slices.ContainsFunc(f.guards, func(other *guard) bool { return other.name == name }):
		g.mistake = fmt.Errorf("witness: %s is guarded already", safetext.Quote(name))
	case size > maxEntriesLen:
		g.mistake = fmt.Errorf("witness: %s would not fit into the reply: guard fewer checks, or use shorter names", safetext.Quote(name))
	default:
		f.guards = append(f.guards, g)
	}
	return g
}

// able reports whether this replica could take more traffic: it is ready, and none
// of the checks that are in an outage could make it unready.
func (f *Fleet) able(inOutage []string) bool {
	return f.reg.IsReady() && !slices.ContainsFunc(inOutage, func(check string) bool {
		res, ok := f.reg.Result(check)
		return ok && res.Mode == health.Enforce && !res.GroupOnly && res.Probes&health.Readiness != 0
	})
}
