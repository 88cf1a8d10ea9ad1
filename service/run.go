package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/health/health/drain"
)

// Run serves until ctx ends, and then drains. It returns every mistake before it opens a
// port, and may be called only once. It also drains, and returns an error, when a server or a
// Runner ends by itself.
//
// The server is treated as by [Service.Serve], at its own Addr. Unless the probes have a port
// of their own, /readyz, /livez, /startupz and, with peers, /witness are answered ahead of its
// Handler. If they have one, the server may be nil.
//
// If the replica is not live when ctx ends, the log gets the goroutines' stacks, and Run
// returns an error: exit with a code other than 0.
func (s *Service) Run(ctx context.Context, server *http.Server) error {
	// The parts do not get ctx itself, since requests need them while the replica drains.
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	r := &run{Service: s, ctx: lifetime, begun: make(chan struct{}), ended: make(chan error, 1), wired: map[*http.Server]bool{}}

	s.mu.Lock()
	if s.run != nil {
		s.mu.Unlock()
		return errors.New("service: Run has been called already")
	}
	s.run = r
	parts, mistakes := s.waiting, s.mistakes
	s.mu.Unlock()
	defer s.log.Flush()
	defer s.reg.Close()

	front, err := s.frontServers(server)
	if err := r.begin(append(parts, front...), append(mistakes, err)); err != nil {
		return fmt.Errorf("service: %w", err)
	}
	var cause error
	select {
	case <-ctx.Done():
	case cause = <-r.ended:
	}
	return errors.Join(cause, s.drainer.Shutdown(r.stopAdding()...))
}

// A run is the one call of Run.
type run struct {
	*Service
	ctx   context.Context // It ends when Run returns.
	begun chan struct{}   // It is closed when the first parts have started, or never will.
	ended chan error      // It holds the end of the first part that has ended by itself.

	partsMu sync.Mutex
	adding  bool // Further parts may start.
	toStop  []drain.Server
	wired   map[*http.Server]bool // These have our handlers.
}

// begin starts all of the parts, or none.
func (r *run) begin(parts []part, mistakes []error) error {
	defer close(r.begun)
	for _, p := range parts {
		mistakes = append(mistakes, p.mistakes())
	}
	if err := errors.Join(mistakes...); err != nil {
		return err
	}
	if err := listenAll(parts); err != nil {
		return err
	}

	r.reg.Start()
	r.partsMu.Lock()
	defer r.partsMu.Unlock()
	r.adding = true
	r.startLocked(parts...)
	go r.followSettings(r.ctx)
	if r.fleet != nil {
		go r.warnOfUnguarded(r.ctx)
		if r.fleet.Self().Version == "" {
			r.log.Add(slog.LevelInfo, "health service has no version, so no rollout is judged", nil, "variable", r.nameOf(versionVariable))
		}
	} else {
		r.log.Add(slog.LevelWarn, "health service has no peers: a shared outage takes every replica out, and failing requests take none out",
			nil, "variable", r.nameOf(peersVariable))
	}
	return nil
}

// addLate starts a part that has come after Run began.
func (r *run) addLate(p part) error {
	if other, isOther := p.(*otherServer); isOther {
		return fmt.Errorf("the server at %q must be added before Run, or it might serve before it has its handlers", other.addr)
	}
	if err := p.mistakes(); err != nil {
		return err
	}
	if err := listenAll([]part{p}); err != nil {
		return err
	}
	go func() { // The caller may be something that Run is waiting for, such as Config.Listen.
		<-r.begun
		r.partsMu.Lock()
		defer r.partsMu.Unlock()
		if r.adding {
			r.startLocked(p)
		} else {
			closeAll([]part{p})
		}
	}()
	return nil
}

func (r *run) startLocked(parts ...part) {
	// One server may have several ports, so all are wired before any serves. Run's own server
	// comes last in the list, and must be wired first, since it may have the probes.
	for _, p := range slices.Backward(parts) {
		if web, isWeb := p.(*webServer); isWeb {
			web.wire(r)
		}
	}
	for _, p := range parts {
		for _, stopper := range p.start(r) {
			r.toStop = append(r.toStop, stopper)
		}
	}
}

// stopAdding returns all that the drain is to stop.
func (r *run) stopAdding() []drain.Server {
	r.partsMu.Lock()
	defer r.partsMu.Unlock()
	r.adding = false
	return r.toStop
}

// endWith ends the service because one of its parts has ended, unless it is ending already.
func (r *run) endWith(what string, err error) {
	select {
	case r.ended <- fmt.Errorf("service: %s has ended: %w", what, cmp.Or(err, errors.New("without an error"))):
	default:
	}
}
