// Package traffic judges a replica by its real requests.
//
// A check finds only the faults that somebody foresaw. This one takes a replica out
// when most of its requests fail, for whatever cause, and those of its peers clearly
// do not. A failure that all share removes nobody: it is excused, so it shows and alerts.
//
// A replica that is out gets no requests, so it comes back without evidence, after a
// rest that doubles from 30s to 5m. Strangers can make requests fail, so at most a
// quarter of a fleet is kept out, or one replica if that is more.
package traffic

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/validate"
	"github.com/health/health/witness"
)

// Config configures a [Checker]. The zero value is safe to enforce.
type Config struct {
	// HangAfter is how long a request may go without the start of an answer. Zero means 5s.
	HangAfter time.Duration

	// Fails says whether an answer with that HTTP status is this replica's failure.
	// Any other from 400 up is not counted. Nil means 500 and above.
	Fails func(status int) bool
}

// A Checker counts the outcomes of requests, and is a [health.Checker]. Register it
// with the default timings, and without Grace.
type Checker struct {
	cfg      Config
	counters counters
	arriving atomic.Pointer[cohort]

	turn   chan struct{} // held by Check
	trials [lenses]trial
	rest   rest

	mu          sync.Mutex
	history     history
	failing     [lenses]time.Time // since when most requests have
	waiting     []*cohort         // oldest first
	blamedUntil time.Time         // till then we count against the fleet's budget
	sampleUntil time.Time
	sampling    bool
}

// New returns a checker that compares this replica with the others of fleet. A fleet
// can have one. With a nil fleet it only ever warns. Register reports any mistake in cfg.
func New(fleet *witness.Fleet, cfg Config) *Checker {
	cfg.HangAfter = cmp.Or(cfg.HangAfter, 5*time.Second)
	if cfg.Fails == nil {
		cfg.Fails = func(status int) bool { return status >= http.StatusInternalServerError }
	}
	c := &Checker{cfg: cfg, turn: make(chan struct{}, 1), history: history{sampled: time.Now()}}
	c.arriving.Store(new(cohort))
	if fleet != nil {
		for l, name := range [lenses]string{byErrors: "traffic", byHangsToo: "traffic.hangs"} {
			c.trials[l].peers = fleet.Compare(name, func() witness.Evidence { return c.evidence(lens(l)) })
		}
	}
	return c
}

// Validate reports every mistake in the configuration.
func (c *Checker) Validate() error {
	err := validate.Wait("traffic: Config.HangAfter", c.cfg.HangAfter)
	if c.trials[0].peers != nil {
		err = errors.Join(err, cmp.Or(c.trials[0].peers.Validate(), c.trials[1].peers.Validate()))
	}
	return err
}

// Record counts one outcome; nil is a success. Give it only failures that are this
// replica's own. A cancelled context is not counted. It takes no lock, and allocates nothing.
func (c *Checker) Record(err error) {
	switch {
	case err == nil:
		c.counters.add(worked)
	case errors.Is(err, context.Canceled):
	case errors.Is(err, health.ErrPanic):
		c.counters.add(panicked)
	default:
		c.counters.add(failed)
	}
}
