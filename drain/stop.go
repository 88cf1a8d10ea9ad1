package drain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/health/health/internal/httpfirst"
	"github.com/health/health/internal/usercode"
)

// This file is the end of a drain: it stops the servers.

// moment is long enough for a server that is stopping to tell its clients.
func (cfg Config) moment() time.Duration { return min(500*time.Millisecond, cfg.Timeout/50) }

// stop shuts the servers down together, except that gRPC lets the others go first: for
// a moment, or to their end if its calls may come through them.
func (d *Drainer) stop(ctx context.Context, servers []Server, allAttached bool) error {
	var all, first sync.WaitGroup
	first.Add(len(servers))
	firstDone := make(chan struct{})
	go func() { first.Wait(); close(firstDone) }()
	awaitFirst := func() {
		select {
		case <-firstDone:
		case <-time.After(d.cfg.moment()):
			if d.sawGRPC.Load() || !allAttached {
				<-firstDone // by ctx's end at the latest
			}
		}
	}

	errs := make([]error, len(servers))
	for i, s := range servers {
		stepBack := sync.OnceFunc(first.Done)
		all.Go(func() {
			defer stepBack()
			if err := d.stopOne(httpfirst.With(ctx, func() { stepBack(); awaitFirst() }), s); err != nil {
				errs[i] = fmt.Errorf("drain: server %d: %w", i+1, err)
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

func (d *Drainer) stopOne(ctx context.Context, s Server) error {
	result := make(chan error, 1)
	go usercode.Run(func() error { return s.Shutdown(ctx) }, func(err error) { result <- err })
	select {
	case err := <-result:
		if _, isHTTP := s.(*http.Server); isHTTP && errors.Is(err, net.ErrClosed) {
			return nil // it shares its listener with a server that was quicker
		}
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

// closeRegistry waits for a log that blocks only for a twentieth of Timeout.
func (d *Drainer) closeRegistry() {
	logged, done := context.WithTimeout(context.Background(), d.cfg.Timeout/20)
	go func() {
		defer done()
		d.reg.Close()
		d.log.Flush()
	}()
	<-logged.Done()
}
