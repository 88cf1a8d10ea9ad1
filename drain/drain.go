// Package drain ends a process without dropping a request.
//
// http.Server.Shutdown closes the listener at once, while load balancers go on
// sending to it for some seconds. [Drainer.Shutdown] first turns readiness off
// and keeps serving until they have stopped.
//
// Give each HTTP server to [Drainer.Attach]. Handling signals is left to the caller.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/probemark"
	"github.com/health/health/internal/validate"
)

// Config configures a [Drainer]. The zero value suits Kubernetes' default
// termination grace period of 30s.
type Config struct {
	// Delay is the least time to keep serving: as long as the slowest load
	// balancer takes to notice. Zero means 5s.
	Delay time.Duration

	// Quiet is how long no request must arrive, after Delay. Zero means 2s.
	Quiet time.Duration

	// Timeout limits the whole shutdown. Its last fifth is kept for running requests to
	// finish, so Delay and Quiet must fit in the rest. If recent requests have needed
	// longer, the wait for quiet leaves them that. Zero means 25s.
	Timeout time.Duration

	// IsProbe tells the requests that do not restart the quiet period. It gets a gRPC
	// call as a POST to the method's full name. Nil means those of well-known probers,
	// and reads of well-known paths, such as /readyz and /metrics. Whatever it says, a
	// request is a probe if it reaches one of this library's health handlers.
	IsProbe func(*http.Request) bool
}

// A Server is anything that stops as an [http.Server] does. If it also has the
// method Close() error, that is called when time runs out.
type Server interface {
	Shutdown(ctx context.Context) error
}

// ServerFunc makes a [Server] of a function.
type ServerFunc func(ctx context.Context) error

// Shutdown calls f.
func (f ServerFunc) Shutdown(ctx context.Context) error { return f(ctx) }

// A Drainer watches a process's requests, and ends it when they have stopped.
// It is safe for concurrent use.
type Drainer struct {
	reg *health.Registry
	cfg Config
	log logqueue.Queue

	attached sync.Map    // the servers given to Attach, as keys
	wraps    atomic.Bool // Wrap has been called
	spare    spareConns  // of the servers that have ConnState instead
	sawGRPC  atomic.Bool // some call may have come through Wrap

	began        atomic.Pointer[time.Time] // nil until Shutdown
	sawHTTP2Body atomic.Bool               // since then
	traffic      traffic
	stopping     chan struct{}

	running atomic.Int64  // handlers inside Wrap
	idle    chan struct{} // signalled when running falls to zero, during Shutdown
}

// New returns a drainer for a registry. The registry's log gets one record when
// the wait ends: a warning if requests were still arriving.
func New(reg *health.Registry, cfg Config) (*Drainer, error) {
	cfg.Delay = cmp.Or(cfg.Delay, 5*time.Second)
	cfg.Quiet = cmp.Or(cfg.Quiet, 2*time.Second)
	cfg.Timeout = cmp.Or(cfg.Timeout, 25*time.Second)
	var errs []error
	if reg == nil {
		errs = append(errs, errors.New("drain: the registry is nil"))
	}
	err := errors.Join(validate.Duration("drain: Config.Delay", cfg.Delay), validate.Duration("drain: Config.Quiet", cfg.Quiet),
		validate.Duration("drain: Config.Timeout", cfg.Timeout))
	if errs = append(errs, err); err == nil && cfg.Delay > cfg.longestWait()-cfg.Quiet {
		errs = append(errs, fmt.Errorf("drain: Delay %v and Quiet %v do not fit in four fifths of Timeout %v", cfg.Delay, cfg.Quiet, cfg.Timeout))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return &Drainer{
		reg: reg, cfg: cfg, log: logqueue.Queue{Logger: reg.Logger()}, stopping: make(chan struct{}), idle: make(chan struct{}, 1),
		traffic: traffic{cfg: &cfg, decided: make(chan struct{}, 1), running: map[*visit]struct{}{}, clients: map[string]bool{}},
	}, nil
}

func (cfg Config) longestWait() time.Duration { return cfg.Timeout - cfg.Timeout/5 }

// IsProbe reports whether a request looks like a probe, by Config.IsProbe or its default.
func (d *Drainer) IsProbe(req *http.Request) bool { return probemark.Is(req, d.cfg.IsProbe) }

// HasBegun reports whether Shutdown has been called.
func (d *Drainer) HasBegun() bool { return d.began.Load() != nil }

// Touch restarts the quiet period. Call it for each request that does not come
// through an attached server. For gRPC, use the DrainOption of package grpchealth instead.
func (d *Drainer) Touch() {
	if d.began.Load() != nil {
		d.traffic.touch()
	}
}

// Stopping returns a channel that is closed when Shutdown has waited for the
// load balancers, and begins to stop the servers. A handler that has no end of
// its own, such as a WebSocket session or a stream of events, should end then:
// its client will reconnect to another replica.
func (d *Drainer) Stopping() <-chan struct{} { return d.stopping }

// Shutdown turns readiness off, waits for Delay and then for a quiet period, shuts
// the servers down together, waits for their handlers, and closes the registry. It
// returns within Timeout: nil if they all stopped in order, and each *http.Server was
// attached. It may be called only once. A handler that calls it would wait for
// itself, so it must use another goroutine.
//
// If the registry is not live, the log gets the goroutines' stacks, and the result is an error.
//
// It takes no context, since the one at hand has usually just been cancelled by
// the signal.
func (d *Drainer) Shutdown(servers ...Server) error {
	if slices.ContainsFunc(servers, func(s Server) bool { return validate.IsNil(s) }) {
		return errors.New("drain: a server is nil")
	}
	began := time.Now()
	if !d.began.CompareAndSwap(nil, &began) {
		return errors.New("drain: Shutdown has already been called")
	}
	ctx, cancel := context.WithTimeout(context.Background(), d.cfg.Timeout)
	defer cancel()

	death := d.postMortem()
	d.reg.Drain()
	errs := d.unattached(servers)
	for _, err := range errs {
		d.log.Add(slog.LevelError, err.Error(), nil)
	}
	level, msg := slog.LevelInfo, "drain: requests have stopped; shutting down"
	if !d.traffic.awaitQuiet(began) {
		level, msg = slog.LevelWarn, "drain: requests may still arrive, but the rest of the time is needed to finish them; shutting down"
	}
	d.log.Add(level, msg, nil, "waited", time.Since(began).Round(time.Millisecond))
	close(d.stopping)

	// A server that shares ConnState and is not stopped must get its connections back.
	d.spare.setClosing(true)
	reopen := time.AfterFunc(d.cfg.moment()/5, func() { d.spare.setClosing(false) })
	defer d.spare.setClosing(false)
	defer reopen.Stop()

	// Closing the registry ends gRPC's health streams, which hold a server up. But a client
	// fails its calls if its stream ends before it has been told to leave.
	closeRegistry := sync.OnceFunc(d.closeRegistry)
	defer closeRegistry()
	defer time.AfterFunc(2*d.cfg.moment(), closeRegistry).Stop()
	return errors.Join(append(errs, death, d.stop(ctx, servers, len(errs) == 0), d.awaitHandlers(ctx))...)
}
