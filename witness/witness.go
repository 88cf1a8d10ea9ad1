// Package witness tells "I am cut off" from "it is down for everyone".
//
// A grace window only postpones the worst case: when a shared dependency stays
// down, every replica leaves at once, though all could serve from cache. A
// [Checker] wraps any other checker, and when that fails, asks a few other
// replicas how theirs is doing. It fails only on evidence that the fault is this
// replica's own. Otherwise it returns a Degraded error, which counts as a pass,
// so that after a shared outage each replica has a whole grace window in which
// to reconnect.
//
// Replicas report only their own raw results, never their readiness or what they
// have heard, so a mistake cannot spread.
package witness

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/health/health"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/usercode"
	"github.com/health/health/internal/validate"
)

// What the peers' answers showed. The inner checker's error is wrapped too.
var (
	ErrCutOff       = errors.New("cut off")       // the check fails
	ErrSharedOutage = errors.New("shared outage") // the check is degraded
)

// Config configures a [Checker]. Only Peers is required.
type Config struct {
	// Peers finds the other replicas. See [Static], [DNS] and [PeersFunc].
	Peers Peers

	// Name names the service and what is checked, in at most 128 bytes. Only
	// peers with the same Name vote, so another service that reuses an address
	// does not. Empty is a name like any other.
	Name string

	// Token is a secret that all replicas share. Empty means that anyone may ask.
	Token string

	// Client supplies TLS settings or a dialer. Redirects are never followed.
	// Nil means a plain client that uses no proxy.
	Client *http.Client

	// MinPassing is the share of the voters and ourselves that must pass for the
	// fault to be ours. Raise it if fewer survivors could not carry the load.
	// It is at most 8/9, as 8 peers are asked. Zero means 0.5.
	MinPassing float64

	// SettleAfter is how long a fault must have been ours to stay so until the
	// inner check passes: a later shared outage must not bring back a replica
	// with an old cache. Zero means 30s.
	SettleAfter time.Duration

	// MaxCalls is health.Check.MaxCalls for the inner checker, whose calls the
	// registry does not see. Zero means 1.
	MaxCalls int
}

// A Checker is a health.Checker, and the [http.Handler] that peers ask. Register
// it, and mount it where the URLs of Config.Peers lead.
//
// The inner checker gets two thirds of each attempt's time; the rest is for
// asking. A NoGrace error, and any error before the inner check's first pass, is
// returned as it is.
type Checker struct {
	cfg    Config
	id     string
	inner  innerChecker
	client *httpcall.Client

	mu      sync.Mutex
	last    result
	outage  *outage // nil while the inner check passes
	met     bool    // some peer has answered
	trouble error   // why no peer could be reached when last asked

	asking                bool // whoever set this owns roster
	roster                roster
	nextRound, nextSurvey time.Time
}

// A result is the inner checker's latest.
type result struct {
	began          time.Time // zero if there is none
	ok, everPassed bool
}

// New returns a checker that wraps inner.
func New(inner health.Checker, cfg Config) *Checker {
	cfg.MinPassing = cmp.Or(cfg.MinPassing, 0.5)
	cfg.SettleAfter = cmp.Or(cfg.SettleAfter, 30*time.Second)
	return &Checker{
		cfg:    cfg,
		id:     rand.Text(),
		inner:  innerChecker{inner, make(chan struct{}, max(cfg.MaxCalls, 1))},
		client: httpcall.New(cfg.Client, nil),
		roster: newRoster(cfg.Peers),
	}
}

// Validate reports every mistake in the configuration and the inner checker.
func (c *Checker) Validate() error {
	return errors.Join(c.misconfigured(), validate.Of(c.inner.Checker), validate.Of(c.cfg.Peers))
}

func (c *Checker) misconfigured() error {
	var errs []error
	require := func(ok bool, text string) {
		if !ok {
			errs = append(errs, errors.New("witness: "+text))
		}
	}
	require(!validate.IsNil(c.inner.Checker), "the inner checker is nil")
	require(!validate.IsNil(c.cfg.Peers), "Config.Peers is nil; use Static, DNS or PeersFunc")
	require(len(c.cfg.Name) <= maxNameLen && utf8.ValidString(c.cfg.Name), "Config.Name must be text of at most 128 bytes")
	require(!strings.ContainsFunc(c.cfg.Token, func(r rune) bool { return r <= ' ' || r > '~' }),
		"Config.Token must be printable ASCII, without spaces or a line end")
	require(c.cfg.MinPassing > 0 && c.cfg.MinPassing <= sampleSize/(sampleSize+1.0), "Config.MinPassing must be between 0 and 8/9")
	require(c.cfg.SettleAfter > 0, "Config.SettleAfter is negative")
	require(c.cfg.MaxCalls >= 0, "Config.MaxCalls is negative")
	return errors.Join(errs...)
}

// Check runs the inner checker, and on a failure works out whose fault it is.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.misconfigured(); err != nil {
		return err
	}
	began := time.Now()
	err := c.inner.check(ctx)
	if abandoned := usercode.Ended(ctx); abandoned != nil {
		return abandoned // says nothing about the dependency
	}
	ok := err == nil || health.IsDegraded(err)
	o := c.record(began, ok)
	switch {
	case ok:
		if trouble := c.survey(ctx); trouble != nil {
			return health.Degraded(errors.Join(err, trouble))
		}
		return err
	case o == nil || health.IsNoGrace(err):
		return err
	}

	found := c.investigate(ctx, o)
	switch found.kind {
	case ours:
		return fmt.Errorf("%w: %s: %w", ErrCutOff, found.why, err)
	case shared:
		return health.Degraded(fmt.Errorf("%w: %s: %w", ErrSharedOutage, found.why, err))
	default:
		return health.Degraded(fmt.Errorf("no evidence yet of whose fault: %s: %w", found.why, err))
	}
}

// record keeps a result for the handler. It returns the outage that the result
// is part of, which is nil before the first pass.
func (c *Checker) record(began time.Time, ok bool) *outage {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = result{began: began, ok: ok, everPassed: ok || c.last.everPassed}
	if ok {
		c.outage = nil
	} else if c.outage == nil && c.last.everPassed {
		c.outage = &outage{began: time.Now(), finding: finding{why: "peers not asked yet"}}
	}
	return c.outage
}
