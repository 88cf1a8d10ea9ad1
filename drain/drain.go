// Package drain ends a process without dropping a request.
//
// http.Server.Shutdown closes the listener at once, while load balancers go on
// sending to it for some seconds. [Drainer.Shutdown] first turns readiness off
// and keeps serving until they have stopped.
//
// Handling signals is left to the caller.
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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health"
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
	// inference.
	IsProbe func(*http.Request) bool

	// Logger gets one record, when the wait ends: a warning if requests were
	// still arriving. Nil means slog.Default().
	Logger *slog.Logger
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

	began       atomic.Pointer[time.Time] // nil until Shutdown
	lastRequest atomic.Int64              // as a time since began
}

// New returns a drainer for a registry.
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
	if cfg.Delay < 0 || cfg.Quiet < 0 || cfg.Timeout < 0 {
		errs = append(errs, errors.New("drain: Config.Delay, Quiet and Timeout must not be negative"))
	} else if cfg.Delay > cfg.longestWait()-cfg.Quiet {
		errs = append(errs, fmt.Errorf("drain: Delay %v and Quiet %v do not fit in four fifths of Timeout %v", cfg.Delay, cfg.Quiet, cfg.Timeout))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return &Drainer{reg: reg, cfg: cfg}, nil
}

func (cfg Config) longestWait() time.Duration { return cfg.Timeout - cfg.Timeout/5 }

func isProbe(req *http.Request) bool {
	for _, route := range []string{"/readyz", "/livez", "/startupz", "/healthz", "/metrics", "/witness", "/v2/health"} {
		if rest, ok := strings.CutPrefix(req.URL.Path, route); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	modelProbe := strings.HasPrefix(req.URL.Path, "/v2/models/") && strings.HasSuffix(req.URL.Path, "/ready")
	return modelProbe || strings.HasPrefix(req.UserAgent(), "kube-probe/")
}

// Wrap returns a handler that lets the drainer see next's requests. During
// Shutdown it tells keep-alive clients to reconnect, which takes them elsewhere.
func (d *Drainer) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if d.began.Load() != nil {
			// Saying so in a response is safe. Closing an idle connection, as
			// SetKeepAlivesEnabled does, races with the client's next request.
			if req.Header.Get("Upgrade") == "" {
				w.Header().Set("Connection", "close")
			}
			if !d.cfg.IsProbe(req) {
				d.Touch()
			}
		}
		next.ServeHTTP(w, req)
	})
}

// Touch restarts the quiet period. Call it for each request that does not come
// through Wrap, such as a gRPC call.
func (d *Drainer) Touch() {
	if began := d.began.Load(); began != nil {
		d.lastRequest.Store(int64(time.Since(*began)))
	}
}

// Shutdown turns readiness off, waits for Delay and then for a quiet period,
// closes the registry, and shuts the servers down together. It returns within
// Timeout: nil if they all stopped in order. It may be called only once.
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
	var quietAt time.Duration
	for wait := d.cfg.Delay; wait > 0; {
		time.Sleep(wait)
		quietAt = max(d.cfg.Delay, time.Duration(d.lastRequest.Load())) + d.cfg.Quiet
		wait = min(quietAt, d.cfg.longestWait()) - time.Since(began)
	}
	level, msg := slog.LevelInfo, "drain: requests have stopped; shutting down"
	if quietAt > d.cfg.longestWait() {
		level, msg = slog.LevelWarn, "drain: requests still arrive, but time is up; shutting down"
	}
	cmp.Or(d.cfg.Logger, slog.Default()).Log(ctx, level, msg, "waited", time.Since(began).Round(time.Millisecond))
	d.reg.Close() // ends gRPC health streams, which would hold a graceful stop up
	return d.stop(ctx, servers)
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
