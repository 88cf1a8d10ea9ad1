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
	"fmt"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/stuck"
)

// Do sends one command, and returns the reply. Each argument is a string. A reply
// that is text may be a string or a []byte. If the server answers with an error,
// the text of the error returned, or of one that it wraps, must begin with the
// server's. Do must be safe for concurrent use.
type Do func(ctx context.Context, args ...any) (any, error) // any: as the clients have it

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
}

// maxCalls bounds the goroutines that a client which ignores its context can hold.
const maxCalls = 8

// A Checker sends a few cheap commands for each attempt. It is safe for
// concurrent use.
type Checker struct {
	do    Do
	cfg   Config
	calls stuck.Calls
}

// New returns a checker that sends its commands with do.
func New(do Do, cfg Config) *Checker {
	cfg.Key = cmp.Or(cfg.Key, "health:probe")
	return &Checker{do: do, cfg: cfg}
}

// Validate reports a missing function.
func (c *Checker) Validate() error {
	if c.do == nil {
		return errors.New("redisprobe: the function that sends commands is nil")
	}
	return nil
}

// Check examines the server. It returns by ctx's deadline, whatever the client does.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	err := c.attempt(ctx)
	if c.cfg.Optional && !health.IsDegraded(err) {
		return health.Excused(err)
	}
	return err
}

func (c *Checker) attempt(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	switch err := c.calls.Do(ctx, maxCalls, (&exam{do: c.do, cfg: c.cfg}).Check); {
	case errors.Is(err, stuck.ErrNoRoom):
		return fmt.Errorf("server has not answered %d earlier attempts, and the client has given up on none; set its read timeout: %w",
			maxCalls, budget.Blame(ctx, ctx.Err()))
	case err != nil && budget.Ended(ctx) != nil:
		return fmt.Errorf("server did not answer: %w", budget.Blame(ctx, err))
	default:
		return err
	}
}
