// Package drain ends a process without dropping a request.
//
// http.Server.Shutdown closes the listener at once, while load balancers go on
// sending to it for some seconds. [Drainer.Shutdown] first turns readiness off
// and keeps serving until they have stopped. It then stops the parts of the
// process in the order of their [Stage].
//
// A drainer also moves clients while the process goes on. When the replica has left, for a
// fault or for maintenance, it tells those that keep their connections to reconnect.
//
// Give each HTTP server to [Drainer.Attach]. Handling signals is left to the caller.
package drain

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/probemark"
	"github.com/health/health/internal/safetext"
)

// A Drainer watches a process's requests, and ends it when they have stopped.
// It is safe for concurrent use.
type Drainer struct {
	reg *health.Registry
	cfg Config
	log logqueue.Queue

	clients *clientList
	mover   mover

	attached  sync.Map    // The keys are the servers given to Attach.
	wraps     atomic.Bool // Wrap has been called.
	sawGRPC   atomic.Bool // Some gRPC call may have come through Wrap.
	postponed sync.Map    // See postponeEnd.

	began        atomic.Pointer[time.Time] // It is nil until Shutdown.
	sawHTTP2Body atomic.Bool               // An HTTP/2 request has had a body since then.
	arrivals     *arrivals
	stopping     chan struct{} // It is closed when the servers begin to stop.
	lastCall     chan struct{} // It is closed just before the time is up, or when Shutdown returns.

	running atomic.Int64  // This many handlers are inside Wrap.
	idle    chan struct{} // It is signalled when running falls to zero during Shutdown.
}

// New returns a drainer for a registry. The registry's log gets one record when
// the wait ends: a warning if requests were still arriving.
func New(reg *health.Registry, cfg Config) (*Drainer, error) {
	d := &Drainer{
		reg:      reg,
		clients:  newClientList(),
		stopping: make(chan struct{}),
		lastCall: make(chan struct{}),
		idle:     make(chan struct{}, 1),
	}
	err := d.configure(cfg)
	if reg == nil {
		err = errors.Join(errors.New("drain: the registry is nil"), err)
	}
	if err != nil {
		return nil, err
	}
	d.mover.d = d
	d.arrivals = newArrivals(d.cfg)
	return d, nil
}

// configure settles the timings, from cfg and the platform's limit.
func (d *Drainer) configure(cfg Config) error {
	var variable, value string
	if d.reg != nil {
		d.log.Logger = d.reg.Logger()
		variable, value = d.reg.Variable("KILL_AFTER")
	}
	if err := cfg.mistakes(); err != nil {
		return err
	}
	if value == "" {
		d.cfg = cfg.orElse(timingsFor(defaultKillAfter))
		return d.cfg.misfit()
	}

	killAfter, err := envvalue.PositiveDuration(envvalue.Clean(value))
	if err != nil {
		return fmt.Errorf("drain: %s=%s: %w", variable, safetext.Quote(value), err)
	}
	fitted, replaced := cfg.fittedTo(killAfter)
	d.cfg = fitted
	level, msg := slog.LevelInfo, "health drain: the timings follow from the platform's limit"
	if replaced {
		level, msg = slog.LevelWarn, "health drain: the program's timings do not fit the platform's limit, and are shortened"
	}
	d.log.Add(level, msg, nil, "variable", variable, "limit", killAfter,
		"delay", fitted.Delay, "quiet", fitted.Quiet, "timeout", fitted.Timeout)
	return nil
}

// IsProbe reports whether a request looks like a probe, by Config.IsProbe or its default.
func (d *Drainer) IsProbe(req *http.Request) bool { return probemark.Is(req, d.cfg.IsProbe) }

// HasBegun reports whether Shutdown has been called.
func (d *Drainer) HasBegun() bool { return d.began.Load() != nil }

// Touch restarts the quiet period. Call it for each request that does not come
// through an attached server. For gRPC, use the DrainOption of package grpchealth instead.
func (d *Drainer) Touch() {
	if d.HasBegun() {
		d.arrivals.touch()
	}
}

// Stopping returns a channel that is closed when Shutdown has waited for the
// load balancers, and begins to stop the servers. A handler that has no end of
// its own, such as a WebSocket session or a stream of events, should end then:
// its client will reconnect to another replica.
func (d *Drainer) Stopping() <-chan struct{} { return d.stopping }

// LastCall returns a channel that is closed just before Shutdown's time is up, or when it returns.
// Work that is still in hand should be given up then, while there is a moment left to hand it back.
func (d *Drainer) LastCall() <-chan struct{} { return d.lastCall }
