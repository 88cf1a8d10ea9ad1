package service

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/validate"
	"github.com/health/health/witness"
)

// This file adds the things that a service depends on.

// An Option changes the check of a dependency.
type Option func(*health.Check)

// Flag names the boolean variable that has the check enforced. Until then it is only observed.
func Flag(variable string) Option { return func(c *health.Check) { c.Flag = variable } }

// Needs adds a dependency that the replicas share and keep nothing from, such as a database.
// A replica leaves when it has lacked it for Grace, unless its peers lack it too.
func (s *Service) Needs(name string, checker health.Checker, opts ...Option) {
	s.noteMistake(s.register(s.sharedCheck(name, checker, (*witness.Fleet).GuardStateless, opts)))
}

// A Runner is a checker that has work to do, as a kvstore.Feed has. Run must return when its
// context ends, and not before unless the service is to end.
type Runner interface {
	health.Checker
	Run(ctx context.Context) error
}

// Keeps is like Needs, for state that the replica keeps, such as a cache. It is run until the
// servers and the loops have stopped. Startup waits for its first pass, whatever its flag or
// mode, through a second check called NAME.loaded.
func (s *Service) Keeps(name string, runner Runner, opts ...Option) {
	if validate.IsNil(runner) {
		s.Needs(name, nil) // It reports the mistake.
		return
	}
	state := &keptState{inner: runner}
	state.loaded.Shut(health.NotYet(errors.New("it has not loaded")))
	err := s.register(
		s.sharedCheck(name, state, (*witness.Fleet).Guard, opts),
		health.Check{Name: name + ".loaded", Checker: &state.loaded, Probes: health.Startup},
	)
	if err != nil {
		s.noteMistake(err)
		return
	}
	s.add(background{name, runner.Run})
}

// Wants adds a dependency that the service can do without. Its failures are excused, even when it hangs.
func (s *Service) Wants(name string, checker health.Checker) {
	s.noteMistake(s.register(health.Check{Name: name, Checker: health.Optional(checker)}))
}

// A guardFunc is one of a fleet's two ways to guard a checker.
type guardFunc func(fleet *witness.Fleet, name string, inner health.Checker) health.Checker

// sharedCheck returns the check of a dependency that the replicas share.
func (s *Service) sharedCheck(name string, checker health.Checker, guard guardFunc, opts []Option) health.Check {
	check := health.Check{Name: name, Checker: checker, Grace: s.cfg.Grace}
	if s.fleet != nil {
		check.Checker = guard(s.fleet, name, checker)
		check.Timeout = 5 * time.Second // The last 2s are for asking the peers.
	}
	for _, opt := range opts {
		opt(&check)
	}
	return check
}

// keptState opens a gate when its checker first holds nothing back.
type keptState struct {
	inner  health.Checker
	loaded health.Gate
}

func (k *keptState) Validate() error { return validate.Of(k.inner) }

func (k *keptState) Check(ctx context.Context) error {
	err := k.inner.Check(ctx)
	if said := health.OutcomeOf(err); said.Works() || said == health.OutcomeExcused {
		k.loaded.Open()
	}
	return err
}

// A background is a function that runs until requests and work no longer need it.
type background struct {
	name string
	run  func(context.Context) error
}

func (background) mistakes() error { return nil }

func (b background) start(r *run) []drain.Part {
	ctx, cancel := context.WithCancel(r.ctx)
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		r.endWith(b.name, b.run(ctx))
	}()
	stop := func(limit context.Context) error {
		cancel()
		select {
		case <-returned:
			return nil
		case <-limit.Done():
			return limit.Err()
		}
	}
	return []drain.Part{{Name: fmt.Sprintf("the Runner %q", b.name), Stage: drain.Kept, Server: drain.ServerFunc(stop)}}
}

// warnOfUnguarded names each check that was added past the service, and could take the
// whole fleet out. It returns when the registry is closed.
func (s *Service) warnOfUnguarded(ctx context.Context) {
	seen := map[string]bool{}
	for event := range s.reg.Watch(ctx) {
		for _, name := range event.Removed {
			delete(seen, name)
		}
		fresh := map[string]bool{}
		for _, result := range event.Changed {
			if !seen[result.Name] {
				seen[result.Name], fresh[result.Name] = true, true
			}
		}
		if len(fresh) == 0 {
			continue
		}
		for _, check := range s.reg.Checks() {
			if fresh[check.Name] && !s.owns(check.Name) && mayBeShared(check) {
				s.log.Add(slog.LevelWarn, "health service: this check is not guarded, so if the replicas share what it tests, "+
					"an outage takes them all out: add it with Service.Needs instead", nil, "check", check.Name)
			}
		}
	}
}

func (s *Service) owns(check string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.names[check]
}

// mayBeShared reports whether a check can take a running replica out for something outside it.
func mayBeShared(check health.Check) bool {
	switch check.Checker.(type) {
	case *health.Gate, *health.Heartbeat:
		return false
	}
	isOptional := reflect.TypeOf(check.Checker) == reflect.TypeOf(health.Optional(nil))
	return check.Probes != health.Startup && !isOptional
}
