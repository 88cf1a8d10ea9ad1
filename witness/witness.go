// Package witness tells "I am cut off" from "it is down for everyone".
//
// A grace window only postpones the worst case: when a shared dependency stays
// down, every replica leaves at once, though all could serve from cache. A
// [Fleet] guards checkers, and when one fails, asks other replicas how theirs is
// doing. It fails only on evidence that the fault is this replica's own, and that
// enough peers can take its traffic. Otherwise it returns a Degraded error, which
// counts as a pass, so that after a shared outage each replica has a whole grace
// window in which to reconnect.
//
// Replicas report their own raw results and whether they can take traffic, and
// never what they have heard. The latter can only make a peer stay, so a mistake
// cannot spread.
package witness

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/health/health"
	"github.com/health/health/internal/validate"
)

// What the peers' answers showed. The inner checker's error is wrapped too.
var (
	ErrCutOff       = errors.New("cut off")       // the check fails
	ErrSharedOutage = errors.New("shared outage") // the check is degraded
)

// Config configures a [Fleet] or a [Checker]. Only Peers is required.
type Config struct {
	// Peers finds the other replicas. See [Static], [DNS] and [PeersFunc].
	Peers Peers

	// Name names the service, in at most 128 bytes; for a Checker, also what is
	// checked. Only peers with the same Name vote, so another service that reuses
	// an address does not. Empty is a name like any other.
	Name string

	// Token is a secret that all replicas share. Empty means that anyone may ask.
	Token string

	// Client supplies TLS settings or a dialer. Redirects are never followed.
	// Nil means a plain client that uses no proxy.
	Client *http.Client

	// MinPassing is the share of the voters and ourselves that must pass for the
	// fault to be ours. Raise it if fewer survivors could not carry the load.
	// It is at most 8/9. Zero means 0.5.
	MinPassing float64

	// SettleAfter is how long a fault must have been ours to stay so until the
	// inner check passes: a later shared outage must not bring back a replica
	// with an old cache. Zero means 30s.
	SettleAfter time.Duration

	// StayWhenSilent keeps a replica in service when all its peers are silent. It
	// may then serve stale data while cut off, but a failure of DNS or the whole
	// network cannot take out every replica. False means that it leaves.
	StayWhenSilent bool

	// MaxCalls is health.Check.MaxCalls for each inner checker, whose calls the
	// registry does not see. Zero means 1.
	MaxCalls int
}

func (cfg *Config) mistakes() error {
	var errs []error
	require := func(ok bool, text string) {
		if !ok {
			errs = append(errs, errors.New("witness: "+text))
		}
	}
	require(!validate.IsNil(cfg.Peers), "Config.Peers is nil; use Static, DNS or PeersFunc")
	require(len(cfg.Name) <= maxNameLen && utf8.ValidString(cfg.Name), "Config.Name must be text of at most 128 bytes")
	require(!strings.ContainsFunc(cfg.Token, func(r rune) bool { return r <= ' ' || r > '~' }),
		"Config.Token must be printable ASCII, without spaces or a line end")
	require(cfg.MinPassing > 0 && cfg.MinPassing <= firstSample/(firstSample+1.0), "Config.MinPassing must be between 0 and 8/9")
	require(cfg.SettleAfter > 0, "Config.SettleAfter is negative")
	require(cfg.MaxCalls >= 0, "Config.MaxCalls is negative")
	return errors.Join(errs...)
}

// A Checker is a [Fleet] with one guarded check: a health.Checker, and the
// [http.Handler] that peers ask. It follows the same rule, but each needs its own
// Name and route, and does its own asking.
type Checker struct {
	guard *guard
}

// New returns a checker that wraps inner, in the way of [Fleet.Guard].
func New(inner health.Checker, cfg Config) *Checker {
	f := newFleet(nil, cfg)
	g := newGuard(f, "", inner)
	g.mistake = errors.Join(g.mistake, f.cfg.mistakes())
	f.single, f.guards = true, []*guard{g}
	return &Checker{g}
}

// Validate reports every mistake in the configuration and the inner checker.
func (c *Checker) Validate() error {
	return errors.Join(c.guard.Validate(), validate.Of(c.guard.fleet.cfg.Peers))
}

// Check runs the inner checker, and on a failure works out whose fault it is.
func (c *Checker) Check(ctx context.Context) error { return c.guard.Check(ctx) }

// ServeHTTP tells a peer the inner checker's latest result. It never runs it.
func (c *Checker) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	c.guard.fleet.ServeHTTP(w, req)
}
