package service

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
)

const (
	lookEvery    = 250 * time.Millisecond // at what a loop needs
	pauseGrace   = 10 * time.Second       // for which a step may run on in a pause
	returnLimit  = 30 * time.Second       // for a step, after MaxStep
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 10 * time.Second
)

// Loop calls step again and again, but only while the replica is ready and the checks that
// needs names really work: a failure that is excused or within its grace pauses it too. A step
// should wait a few seconds for one piece of work, such as a message, and do it.
//
// A running step is left to finish, and the drain waits for it. Its context ends 10s into a
// pause, when the servers stop, or after MaxStep. If it has not returned 30s after MaxStep, and
// what it needs works, liveness fails. After an error or a panic, those checks are run at once, and
// the next step waits for 100ms, doubling up to 10s.
func (s *Service) Loop(name string, step func(context.Context) error, needs ...string) {
	if step == nil {
		s.noteMistake(fmt.Errorf("the loop %q has no step", name))
		return
	}
	l := &loop{Service: s, name: name, step: step, needs: slices.Clone(needs), ended: make(chan struct{})}
	l.overdue = health.NewHeartbeat(min(s.cfg.MaxStep, returnLimit))
	l.overdue.Standby()
	err := s.register(health.Check{Name: name, Checker: l, Probes: health.Liveness})
	if err != nil {
		s.noteMistake(errors.Join(err, l.mistakes()))
		return
	}
	if !s.add(l) {
		s.reg.Unregister(name)
	}
}

type loop struct {
	*Service
	name    string
	step    func(context.Context) error
	needs   []string
	overdue *health.Heartbeat // tracks a step that has outlasted MaxStep
	trouble health.Gate       // warns of steps that keep failing
	ended   chan struct{}
}

func (l *loop) mistakes() error {
	var errs []error
	for _, name := range l.needs {
		if _, found := l.reg.Result(name); !found && !l.owns(name) {
			errs = append(errs, fmt.Errorf("the loop %q needs %q, which is no check", l.name, name))
		}
	}
	return errors.Join(errs...)
}

func (l *loop) start(r *run) []drain.Part {
	steps, endSteps := context.WithCancel(r.ctx)
	go func() {
		defer endSteps()
		select {
		case <-l.drainer.Stopping():
		case <-l.ended:
		}
	}()
	go l.run(steps)
	return []drain.Part{{Name: fmt.Sprintf("the loop %q", l.name), Stage: drain.Work, Server: drain.ServerFunc(l.awaitEnd)}}
}

// awaitEnd waits for the step in hand, unless that is known to be stuck.
func (l *loop) awaitEnd(ctx context.Context) error {
	if res, _ := l.reg.Result(l.name); res.Status == health.Fail {
		return errors.New("it is stuck")
	}
	select {
	case <-l.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *loop) Validate() error {
	if err := l.overdue.Validate(); err != nil {
		return fmt.Errorf("Config.MaxStep: %w", err)
	}
	return nil
}

func (l *loop) Check(ctx context.Context) error {
	if err := l.overdue.Check(ctx); err != nil {
		return err
	}
	if name := l.lacks(); name != "" && l.reg.IsReady() {
		return health.Degraded(health.WithReason(fmt.Errorf("paused until the check %s works", name), "paused"))
	}
	if err := l.trouble.Check(ctx); health.OutcomeOf(err) == health.OutcomeDegraded {
		return err
	}
	return nil
}

// lacks returns the first of the needs that does not work, or "".
func (l *loop) lacks() string {
	for _, name := range l.needs {
		if res, found := l.reg.Result(name); !found || !res.Up() && res.Mode != health.Off {
			return name
		}
	}
	return ""
}

// run ends when the replica drains. stop ends a step's context.
func (l *loop) run(stop context.Context) {
	defer close(l.ended)
	for backoff, failures := firstBackoff, 0; l.await(); {
		err := l.once(stop)
		if err == nil {
			if failures > 0 {
				l.trouble.Open()
			}
			backoff, failures = firstBackoff, 0
			continue
		}
		if failures++; failures == 1 {
			l.reg.Logger().Warn("health loop: a step has failed", "loop", l.name, "error", err)
		} else if failures >= 3 {
			l.trouble.Shut(health.Degraded(health.WithReason(fmt.Errorf("steps keep failing: %w", err), "steps fail")))
		}
		_ = l.reg.Recheck(stop, slices.DeleteFunc(slices.Clone(l.needs), l.isDown)...) // it fails only when the loop is to end
		for waited := time.Duration(0); waited < backoff && !l.reg.IsDraining(); waited += firstBackoff {
			time.Sleep(firstBackoff)
		}
		backoff = min(2*backoff, lastBackoff)
	}
}

func (l *loop) isDown(name string) bool {
	res, _ := l.reg.Result(name)
	return !res.Up()
}

// await reports whether a step may begin, or else that none ever may.
func (l *loop) await() bool {
	for {
		changed := l.reg.Changed()
		if l.reg.IsDraining() {
			return false
		} else if l.reg.IsReady() && l.lacks() == "" {
			return true
		}
		select {
		case <-changed:
		case <-time.After(lookEvery):
		}
	}
}

// once makes one step. One that has been told to end has not failed.
func (l *loop) once(stop context.Context) (err error) {
	ctx, cancel := context.WithTimeout(stop, l.cfg.MaxStep)
	returned := make(chan struct{})
	var wg sync.WaitGroup
	defer wg.Wait()
	defer close(returned)
	defer cancel()
	wg.Go(func() { l.supervise(cancel, returned) })
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v\n%s", health.ErrPanic, p, debug.Stack())
		}
	}()
	pprof.Do(ctx, pprof.Labels("loop", l.name), func(ctx context.Context) { err = l.step(ctx) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// supervise ends a step's context in a pause, and starts the clock for one that does not return.
func (l *loop) supervise(cancel func(), returned <-chan struct{}) {
	var untrack func()
	defer func() {
		if untrack != nil {
			untrack()
		}
	}()
	began := time.Now()
	for allowed, tick := began, time.Tick(lookEvery); ; {
		select {
		case <-returned:
			return
		case <-tick:
		}
		works := l.lacks() == ""
		if works && (l.reg.IsReady() || l.reg.IsDraining()) {
			allowed = time.Now()
		} else if time.Since(allowed) >= pauseGrace {
			cancel()
		}
		// A restart cannot help a step that waits for what is down.
		if stuck := works && time.Since(began) >= l.cfg.MaxStep; stuck && untrack == nil {
			untrack = l.overdue.TrackNamed("a step that has outlasted MaxStep")
		} else if !stuck && untrack != nil {
			untrack()
			untrack = nil
		}
	}
}
