// Package redisprobe checks Redis or Valkey through the application's own client.
//
// A server answers PING while it refuses writes, while its cluster is down, and
// while it is a replica that has lost its primary. A [Checker] notices each. The
// package links no client; with go-redis, the link is:
//
//	redisprobe.New(func(ctx context.Context, args ...any) (any, error) {
//		return rdb.Do(ctx, args...).Result()
//	}, redisprobe.Config{Writes: true})
package redisprobe

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Do sends one command, and returns the reply. Each argument is a string. A reply
// that is text may be a string or a []byte. If the server answers with an error,
// the text of the error returned, or of one that it wraps, must begin with the
// server's. Do must be safe for concurrent use.
type Do func(ctx context.Context, args ...any) (any, error) // The clients have these types.

// Config configures a [Checker]. The zero value is for a service that reads, and
// cannot do without the server.
type Config struct {
	// Writes says that the service writes, so that a server that refuses writes
	// fails the check. The test is a write of no bytes, which changes nothing and
	// creates no key. False means that a read-only replica passes.
	Writes bool

	// Optional excuses every failure, a server that hangs included, so that the check
	// only warns. It is for a cache that the service can do without.
	// False means that they count.
	Optional bool

	// Key is named in the commands that need one. Set it if an ACL limits the
	// user's keys. Empty means "health:probe".
	Key string

	// MaxWait is how long the client may serve nobody. Until then no answer is only a
	// warning, since its pool may be busy. Zero means 30s.
	MaxWait time.Duration
}

// A Checker sends a few cheap commands for each attempt. It is safe for
// concurrent use.
type Checker struct {
	do      Do
	cfg     Config
	patient checkkit.Patient

	// noInfoUntil is when INFO may be sent again, after a proxy has hung up on it.
	noInfoUntil atomic.Pointer[time.Time]

	// shutOut is true if the last exam had no command served, and was told why in words that we do not know.
	shutOut atomic.Bool
}

// New returns a checker that sends its commands with do.
func New(do Do, cfg Config) *Checker {
	cfg.Key = cmp.Or(cfg.Key, "health:probe")
	cfg.MaxWait = cmp.Or(cfg.MaxWait, 30*time.Second)
	return &Checker{do: do, cfg: cfg}
}

// Validate reports every mistake in the arguments of New.
func (c *Checker) Validate() error {
	err := checkkit.ValidateWait("redisprobe: MaxWait", c.cfg.MaxWait)
	if c.do == nil {
		err = errors.Join(errors.New("redisprobe: the function that sends commands is nil"), err)
	}
	return err
}

// Check examines the server. It returns by ctx's deadline, whatever the client does.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	exam := &exam{Checker: c}
	err := c.patient.Ask(ctx, c.cfg.MaxWait, func() string { return "server" }, exam.run)
	// Silence is only a warning at first, but it does not show that the server works.
	answered := health.OutcomeOf(err).Works() && !errors.Is(err, health.ErrTimeout)
	if c.cfg.Optional && !answered {
		return health.Excused(err)
	}
	return err
}
