// Package traffic judges a replica by its real requests.
//
// A check finds only the faults that somebody foresaw. This one compares the replica with its
// peers, route by route, and takes it out when it is clearly worse, by errors or by time. A trouble
// that all share removes nobody: it is excused, so it shows and alerts.
//
// A replica that is out gets no requests, so it comes back without evidence, after a rest that
// doubles from 30s to 5m. Strangers can make requests fail, so at most a quarter of a fleet is kept
// out, or one replica if that is more.
//
// The same comparison stops the rollout of a bad version: see [Checker.Rollout].
//
// The package has three parts. meter.go and history.go measure, the internal package compare sets two
// summaries side by side, and standing.go is the machine by which a replica leaves and returns.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/compare"
	"github.com/health/health/witness"
)

// Config configures a [Checker]. The zero value is safe to enforce.
type Config struct {
	// Route names the kind of a request, and is called before the handler. Only requests of one
	// kind are compared. Nil means the pattern of the ServeMux, or where that is not to be had, the
	// shape of the path, such as "GET /orders/*". For gRPC the route is the method.
	Route func(*http.Request) string

	// Fails says whether an answer with that HTTP status is this replica's failure. Any other from
	// 400 up is a refusal, which counts only between versions. Nil means 500 and above.
	Fails func(status int) bool

	// IsProbe tells the requests that are not counted. Nil means those of well-known probers, and reads of
	// well-known paths, such as /readyz and /metrics. Package service gives it that of the drain.
	IsProbe func(*http.Request) bool

	// HangAfter is how long a request may go without the start of an answer before it is counted
	// as waiting. Until then it is counted only when it ends. Zero means 5s.
	HangAfter time.Duration

	// Name is the name by which the peers know this work, if a replica compares several kinds, such
	// as requests and messages. Empty means "traffic".
	Name string
}

// isForRequests reports whether the work is requests. Only those have clients, and follow readiness.
func (cfg *Config) isForRequests() bool { return cfg.Name == "" }

// A Checker counts the outcomes of requests, and is a [health.Checker]. Register it
// with the default timings, and without Grace.
type Checker struct {
	cfg   Config
	meter *meter
	fleet *witness.Fleet      // It is nil for a replica that is alone.
	peers *witness.Comparison // So is this.
	hangs *witness.Comparison // So is this. It only tells; see [hangEvidence].

	// checking is held for the length of an attempt, so that the machine takes one step at a time.
	checking chan struct{}

	mu       sync.Mutex // It protects the rest. It is never held while peers are asked.
	history  history
	standing standing
	sampler  sampler
	restart  restartClaim
	rollout  *rollout // It is nil until Rollout is called.
}

// New returns a checker that compares this replica with the others of fleet. With a nil fleet it
// only ever warns. Register reports any mistake in cfg.
func New(fleet *witness.Fleet, cfg Config) *Checker {
	cfg.HangAfter = cmp.Or(cfg.HangAfter, 5*time.Second)
	if cfg.Fails == nil {
		cfg.Fails = func(status int) bool { return status >= http.StatusInternalServerError }
	}
	c := &Checker{
		cfg:      cfg,
		meter:    newMeter(cfg.HangAfter),
		fleet:    fleet,
		checking: make(chan struct{}, 1),
		history:  history{sampled: time.Now(), hangAfter: cfg.HangAfter},
	}
	c.standing.inquiry.rules = compare.BetweenReplicas()
	c.standing.hasClients = cfg.isForRequests()
	if fleet == nil {
		return c
	}
	c.peers = fleet.Compare(cmp.Or(cfg.Name, "traffic"), requestWork{c})
	if cfg.isForRequests() {
		c.hangs = fleet.Compare("traffic.hangs", hangEvidence{c})
	}
	return c
}

// Validate reports every mistake in the configuration.
func (c *Checker) Validate() error {
	return errors.Join(
		checkkit.ValidateWait("traffic: Config.HangAfter", c.cfg.HangAfter),
		cmp.Or(checkkit.Validate(c.peers), checkkit.Validate(c.hangs)),
	)
}

// Record counts one outcome, without a route or a time; nil is a success. Give it only failures that
// are this replica's own. A cancelled context is not counted. It takes no lock, and allocates nothing.
func (c *Checker) Record(err error) {
	s := c.meter.anyStripe()
	switch {
	case err == nil:
		s.recorded.worked.Add(1)
	case errors.Is(err, context.Canceled):
	case errors.Is(err, health.ErrPanic):
		s.recorded.panicked.Add(1)
	default:
		s.recorded.failed.Add(1)
	}
}
