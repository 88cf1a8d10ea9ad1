package service

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/health/health"
)

// This file adds consumers and loops. Their mechanism is in these files:
//
//	life.go        the machine that says when a session begins and ends; it is pure
//	situation.go   what the machine is told of the registry
//	colleagues.go  what it is told of the same consumer on the peers
//	consumer.go    the goroutine that drives it, and the consumer's check
//	work.go        one message's way through Do
//	hand.go        the messages in hand, and their deadlines
//	lookout.go     the look at the needs that follows a failure
//	outcomes.go    what failed messages and steps add up to

// Consume runs a consumer. The function session connects or subscribes, and then waits for
// messages for as long as it likes. It handles each one inside [Work.Do], which holds the
// message while a check that needs names does not work.
//
// A session begins without waiting for its needs. Whenever it returns or panics it is begun
// again, after a back-off if it keeps ending without having done any work. Its context ends only
// when this replica should take no more: in a drain, in maintenance, or for a fault that its
// peers do not have. A shared outage ends no session.
//
// The consumer has a check of its name, on Liveness. That fails if a message or an ended session
// is stuck, if sessions used to work and now keep failing while those of the peers stay open, or
// if a session returns an error that is marked [health.NoGrace]. Any other trouble only warns.
// A second check, NAME.messages, gives the consumer a rest if messages fail only on this replica.
// That takes no requests away.
func (s *Service) Consume(name string, session func(ctx context.Context, work *Work) error, needs ...string) {
	if session == nil {
		s.noteMistake(fmt.Errorf("the consumer %q has no session", name))
		return
	}
	c := s.newConsumer(aConsumer, name, needs)
	c.session = session
	messages := newMessageOutcomes(s.fleet, c.messagesCheck())
	c.outcomes = messages
	if s.addConsumer(c, health.Check{Name: c.messagesCheck(), Checker: messages, GroupOnly: true}) {
		s.consumers.add(c)
	}
}

// Loop calls step again and again, for periodic work. Use [Service.Consume] for messages.
//
// A step begins only while the replica is ready and the checks that needs names really work. A
// failure that is excused or within its grace pauses the loop too. A step's context is like
// that of [Work.Do], and a step that does not return fails liveness in the same way.
//
// A step that fails is not repeated, and never fails liveness. The needs are checked at once. If
// the next step fails too, the loop waits for 100ms, doubling up to 10s.
func (s *Service) Loop(name string, step func(context.Context) error, needs ...string) {
	if step == nil {
		s.noteMistake(fmt.Errorf("the loop %q has no step", name))
		return
	}
	c := s.newConsumer(aLoop, name, needs)
	c.outcomes = new(stepOutcomes)
	c.session = func(ctx context.Context, work *Work) error {
		for failures := 0; ctx.Err() == nil; {
			if work.step(ctx, step) == nil {
				failures = 0
				continue
			}
			failures++
			_ = work.pause(ctx, backoff(failures)) // It fails only when ctx has ended.
		}
		return nil
	}
	s.addConsumer(c)
}

func (s *Service) newConsumer(kind, name string, needs []string) *consumer {
	c := &consumer{
		Service: s,
		kind:    kind,
		name:    name,
		needs:   slices.Clone(needs),
		ended:   make(chan struct{}),
	}
	c.hand.jobs = map[*job]struct{}{}
	c.lookout.recheck = func() { _ = s.reg.Recheck(context.Background(), c.needs...) } // It fails only after Close.
	return c
}

// addConsumer registers the consumer's checks, and reports whether it is accepted.
func (s *Service) addConsumer(c *consumer, checks ...health.Check) bool {
	checks = append(checks, health.Check{Name: c.name, Checker: c, Probes: health.Liveness})
	if err := s.register(checks...); err != nil {
		s.noteMistake(errors.Join(err, c.mistakes()))
		return false
	}
	if s.add(c) {
		return true
	}
	for _, check := range checks {
		s.reg.Unregister(check.Name)
	}
	return false
}
