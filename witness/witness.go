// Package witness tells "I am cut off" from "it is down for everyone".
//
// A grace window only postpones the worst case: when a shared dependency stays
// down, every replica leaves at once, though all could serve from cache. A
// [Fleet] guards checkers, and when one fails, asks other replicas how theirs is
// doing. It fails only on evidence that the fault is this replica's own, and that
// enough peers can take its traffic. Otherwise it excuses the failure, which
// opens no grace window, so that after a shared outage each replica has a whole
// one in which to reconnect.
//
// Replicas report their own raw results and whether they can take traffic, and
// never what they have heard. The latter can only make a peer stay, so a mistake
// cannot spread.
package witness

import (
	"errors"
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/health/health"
	"github.com/health/health/internal/bearer"
	"github.com/health/health/internal/validate"
)

// What the peers' answers showed. The inner checker's error is wrapped too.
var (
	// ErrCutOff says that the fault is this replica's own, so the check fails.
	ErrCutOff = health.WithReason(errors.New("cut off"), "cut off")

	// ErrSharedOutage says that the peers fail too, so the failure is excused.
	ErrSharedOutage = health.WithReason(errors.New("shared outage"), "shared outage")

	// ErrStillNeeded says that the fault is this replica's own, but that the fleet cannot do without it.
	ErrStillNeeded = health.WithReason(errors.New("staying, since too few peers could take the traffic"),
		"too few peers could take over")
)

// Config configures a [Fleet]. Only Peers is required.
type Config struct {
	// Peers finds the other replicas. See [Static], [DNS] and [PeersFunc].
	Peers Peers

	// Name names the service, in at most 128 bytes. Only peers with the same
	// Name vote, so another service that reuses an address does not. Empty
	// is a name like any other.
	Name string

	// Version tells this replica's code and configuration from those of another rollout, in at most
	// 128 bytes. The variable HEALTH_VERSION replaces it. In Kubernetes, give it the label
	// pod-template-hash. Empty means that no rollout is judged.
	Version string

	// Private says that the fleet is mounted on a port that strangers cannot reach. Otherwise only
	// those whom [Fleet.Trusts] knows are told of routes and versions.
	Private bool

	// Token is a secret that all replicas share. Empty means that anyone may ask
	// for this replica's reply, and nobody for the view of the fleet: see [Fleet.Trusts].
	Token string

	// Client supplies TLS settings or a dialer. Redirects are never followed.
	// Nil means a plain client that uses no proxy.
	Client *http.Client

	// MinPassing is the share of the voters and ourselves that must pass for the
	// fault to be ours. Raise it if fewer survivors could not carry the load.
	// It is at most 8/9. Zero means 0.5.
	MinPassing float64

	// SettleAfter is how long a fault must have been ours to stay so while peers
	// serve: a later shared outage must not bring back a replica with an old cache.
	// It does not apply to GuardStateless. Zero means 30s.
	SettleAfter time.Duration

	// StayWhenSilent keeps a replica in service when all its peers are silent. It
	// may then serve stale data while cut off, but a failure of DNS or the whole
	// network cannot take out every replica. False means that it leaves.
	StayWhenSilent bool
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
	require(len(cfg.Version) <= maxNameLen && utf8.ValidString(cfg.Version),
		"Config.Version or HEALTH_VERSION must be text of at most 128 bytes")
	if err := bearer.Validate(cfg.Token); err != nil {
		errs = append(errs, fmt.Errorf("witness: Config.Token %w", err))
	}
	require(cfg.MinPassing > 0 && cfg.MinPassing <= firstSample/(firstSample+1.0), "Config.MinPassing must be between 0 and 8/9")
	return errors.Join(append(errs, validate.Wait("witness: Config.SettleAfter", cfg.SettleAfter), validate.Of(cfg.Peers))...)
}
