// Package drain ends a process without dropping a request.
//
// http.Server.Shutdown closes the listener at once, while load balancers go on
// sending to it for some seconds. [Drainer.Shutdown] first turns readiness off
// and keeps serving until they have stopped.
//
// Give each server both [Drainer.Wrap] and [Drainer.ConnState]. Handling signals
// is left to the caller.
package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/logqueue"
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

	// Timeout limits the whole shutdown. Its last fifth is kept for running
	// requests to finish, so Delay and Quiet must fit in the rest. Zero means 25s.
	Timeout time.Duration

	// IsProbe tells the requests that do not restart the quiet period. Nil means
	// those from the kubelet, and those for /readyz, /livez, /startupz, /healthz,
	// /metrics or /witness, a path below them, or a health route of package
	// inference. Whatever it says, a request is a probe if it reaches a handler
	// of a registry, a group or a witness, or a health route of package inference.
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

	began        atomic.Pointer[time.Time] // nil until Shutdown
	traffic      traffic                   // since began
	sawHTTP2Body atomic.Bool               // likewise
	stopping     chan struct{}
	spare        spareConns

	running atomic.Int64  // handlers inside Wrap
	idle    chan struct{} // signalled when running falls to zero, during Shutdown
}

// New returns a drainer for a registry. The registry's log gets one record when
// the wait ends: a warning if requests were still arriving.
func New(reg *health.Registry, cfg Config) (*Drainer, error) {
	cfg.Delay = cmp.Or(cfg.Delay, 5*time.Second)
	cfg.Quiet = cmp.Or(cfg.Quiet, 2*time.Second)
	cfg.Timeout = cmp.Or(cfg.Timeout, 25*time.Second)
	if cfg.IsProbe == nil {
		cfg.IsProbe = isProbe
	}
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
	return &Drainer{reg: reg, cfg: cfg, log: logqueue.Queue{Logger: reg.Logger()}, stopping: make(chan struct{}), idle: make(chan struct{}, 1)}, nil
}

func (cfg Config) longestWait() time.Duration { return cfg.Timeout - cfg.Timeout/5 }

// Touch restarts the quiet period. Call it for each request that does not come
// through Wrap. For gRPC, use the DrainOption of package grpchealth instead.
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

// Shutdown turns readiness off, waits for Delay and then for a quiet period,
// closes the registry, shuts the servers down together, and waits for the
// handlers inside Wrap. It returns within Timeout: nil if they all stopped in
// order. It may be called only once. Such a handler that calls it would wait for
// itself, so it must use another goroutine.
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

	d.reg.Drain()
	level, msg := slog.LevelInfo, "drain: requests have stopped; shutting down"
	if !d.traffic.awaitQuiet(began.Add(d.cfg.Delay), d.cfg.Quiet, began.Add(d.cfg.longestWait())) {
		level, msg = slog.LevelWarn, "drain: requests still arrive, but time is up; shutting down"
	}
	d.log.Add(level, msg, nil, "waited", time.Since(began).Round(time.Millisecond))
	d.closeRegistry()
	close(d.stopping)
	d.spare.close()
	return errors.Join(d.stop(ctx, servers), d.awaitHandlers(ctx))
}

// closeRegistry ends gRPC health streams, which would hold a graceful stop up.
// Logs that block get at most a quarter of the time that is kept for requests.
func (d *Drainer) closeRegistry() {
	logged, done := context.WithTimeout(context.Background(), d.cfg.Timeout/20)
	go func() {
		defer done()
		d.reg.Close()
		d.log.Flush()
	}()
	<-logged.Done()
}

// awaitHandlers waits for those that an http.Server forgets: the ones that have
// hijacked their connection.
func (d *Drainer) awaitHandlers(ctx context.Context) error {
	for n := d.running.Load(); n > 0; n = d.running.Load() {
		if ctx.Err() != nil {
			return fmt.Errorf("drain: handlers still running after %v: %d (an endless one should watch Drainer.Stopping): %w", d.cfg.Timeout, n, ctx.Err())
		}
		select {
		case <-d.idle:
		case <-ctx.Done():
		}
	}
	return nil
}

// stop shuts the servers down together.
func (d *Drainer) stop(ctx context.Context, servers []Server) error {
	errs := make([]error, len(servers))
	var wg sync.WaitGroup
	for i, s := range servers {
		wg.Go(func() {
			if err := d.stopOne(ctx, s); err != nil {
				errs[i] = fmt.Errorf("drain: server %d: %w", i+1, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (d *Drainer) stopOne(ctx context.Context, s Server) error {
	result := make(chan error, 1)
	go func() { result <- s.Shutdown(ctx) }()
	select {
	case err := <-result:
		if err == nil || ctx.Err() == nil {
			return err
		}
	case <-ctx.Done():
	}
	if closer, ok := s.(io.Closer); ok {
		go closer.Close() //nolint:errcheck // it may block too, and the timeout is what to report
	}
	return fmt.Errorf("still busy after %v: %w", d.cfg.Timeout, ctx.Err())
}
