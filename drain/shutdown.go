package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// This file holds the order of a shutdown. No other package has one of its own.

// Shutdown turns readiness off, waits for Delay and then for a quiet period, shuts
// the servers down together, waits for their handlers, and closes the registry. To stop
// something earlier or later than the servers, pass it as a [Part].
//
// It returns within Timeout, unless a part is at the stage Kept or Probes. The result is
// nil if all stopped in order, and each *http.Server was attached. If the registry is not
// live, the log gets the goroutines' stacks, and the result is an error.
//
// It may be called only once. A handler that calls it would wait for itself, so it must
// use another goroutine. It takes no context, since the one at hand has usually just been
// cancelled by the signal.
func (d *Drainer) Shutdown(servers ...Server) error {
	parts, err := partsOf(servers)
	if err != nil {
		return err
	}
	began := time.Now()
	if !d.began.CompareAndSwap(nil, &began) {
		return errors.New("drain: Shutdown has already been called")
	}
	s := &shutdown{Drainer: d, start: began, parts: parts, partErrs: make([]error, len(parts))}
	return s.run()
}

// A shutdown is one call of Shutdown.
type shutdown struct {
	*Drainer
	start    time.Time
	parts    []Part
	partErrs []error // Each is written by the goroutine that stops the part at that index.
}

func (s *shutdown) run() error {
	ctx, cancel := context.WithDeadline(context.Background(), s.start.Add(s.cfg.Timeout))
	defer cancel()
	giveLastCall := runBy(s.cfg.Timeout-2*s.cfg.moment(), func() { close(s.lastCall) })
	defer giveLastCall()
	notLive := s.postMortem()
	unattached := s.reportUnattached(s.parts)

	s.reg.DrainWithin(s.cfg.Timeout)
	intake := s.begin(ctx, Intake)

	s.awaitClients()
	close(s.stopping)
	acceptSpareConns := s.closeSpareConns()
	defer acceptSpareConns()
	// Closing the registry ends gRPC's health streams, which hold a server up. But a
	// client fails its calls if its stream ends before it has been told to leave.
	closeRegistry := runBy(2*s.cfg.moment(), s.closeRegistry)
	defer closeRegistry()

	s.stopServers(ctx, unattached != nil)
	stillRunning := s.awaitHandlers(ctx)

	<-s.begin(ctx, Work)
	<-intake

	parting, cancelParting := context.WithTimeout(context.Background(), s.timeToPart())
	defer cancelParting()
	<-s.begin(parting, Kept)
	<-s.begin(parting, Probes)

	return errors.Join(unattached, notLive, errors.Join(s.partErrs...), stillRunning)
}

// begin stops the parts of a stage, and returns a channel that is closed when they
// all have stopped, or ctx has ended.
func (s *shutdown) begin(ctx context.Context, stage Stage) <-chan struct{} {
	var parts sync.WaitGroup
	for i, part := range s.parts {
		if part.Stage == stage {
			parts.Go(func() { s.partErrs[i] = part.stop(ctx, s.start) })
		}
	}
	stopped := make(chan struct{})
	go func() {
		parts.Wait()
		close(stopped)
	}()
	return stopped
}

// awaitClients waits while the balancers notice, and the clients are sent away.
func (s *shutdown) awaitClients() {
	level, msg := slog.LevelInfo, "health drain: requests have stopped; shutting down"
	if !s.arrivals.awaitQuiet(s.start) {
		level = slog.LevelWarn
		msg = "health drain: requests may still arrive, but the rest of the time is needed to finish them; shutting down"
	}
	s.log.Add(level, msg, nil, "waited", time.Since(s.start).Round(time.Millisecond))
}

// stopServers runs the stages Servers and InnerServers. An unattached server may have
// passed calls on without our seeing them.
func (s *shutdown) stopServers(ctx context.Context, someUnattached bool) {
	outer := s.begin(ctx, Servers)
	select {
	case <-outer:
	case <-time.After(s.cfg.moment()):
		if s.sawGRPC.Load() || someUnattached {
			<-outer
		}
	}
	<-s.begin(ctx, InnerServers)
	<-outer
}

// closeSpareConns closes the unused connections of the servers that have ConnState
// instead of Attach. It does so only briefly, because one of those servers may be meant
// to go on. The function that it returns ends that at once.
func (s *shutdown) closeSpareConns() (end func()) {
	s.clients.refuseUnused(nil, true)
	return runBy(s.cfg.moment()/5, func() { s.clients.refuseUnused(nil, false) })
}

// awaitHandlers waits for those that an http.Server forgets: the ones that have
// hijacked their connection.
func (s *shutdown) awaitHandlers(ctx context.Context) error {
	for n := s.running.Load(); n > 0; n = s.running.Load() {
		if ctx.Err() != nil {
			return fmt.Errorf("drain: handlers still running after %v: %d (an endless one should watch Drainer.Stopping): %w",
				s.cfg.Timeout, n, ctx.Err())
		}
		select {
		case <-s.idle:
		case <-ctx.Done():
		}
	}
	return nil
}

// timeToPart returns how long the last two stages may take from now.
func (s *shutdown) timeToPart() time.Duration {
	return min(partingTime, s.cfg.Timeout+s.cfg.overtime()-time.Since(s.start))
}

// closeRegistry waits for a log that blocks only for a twentieth of Timeout.
func (s *shutdown) closeRegistry() {
	logged, done := context.WithTimeout(context.Background(), s.cfg.Timeout/20)
	go func() {
		defer done()
		s.reg.Close()
		s.log.Flush()
	}()
	<-logged.Done()
}

// runBy runs f once: after d, or when the function that it returns is called, if that is sooner.
func runBy(d time.Duration, f func()) (now func()) {
	once := sync.OnceFunc(f)
	timer := time.AfterFunc(d, once)
	return func() {
		timer.Stop()
		once()
	}
}
