package brokers

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// rate is how many messages a second are published during a scene.
const rate = 30

// A Scene is a fault, from its beginning to its cure.
type Scene struct {
	Title string
	play  func(*fleet) error
}

// A Result is what a scene has cost.
type Result struct {
	Good     int // This many good messages were published,
	Lost     int // and this many of them were never handled.
	Calls    int // The handlers were called this often.
	Sessions int // This many have begun, on all replicas.

	// ShownAfter is how long the consumer's check took to show the fault, in the scenes that wait
	// for that. It is zero if the check never did.
	ShownAfter time.Duration

	// Throughput is the good messages in a second, in the scenes that have a backlog.
	Throughput float64
}

// Play runs three replicas through the scene.
func (s Stage) Play(scene Scene) (Result, error) {
	f := &fleet{Stage: s}
	f.store.handled = map[int]bool{}
	defer f.stopAll()
	for i := range f.addrs {
		addr, err := s.Ports.Free()
		if err != nil {
			return Result{}, err
		}
		f.addrs[i] = addr.String()
	}
	for i := range f.members {
		if err := f.start(i); err != nil {
			return Result{}, err
		}
	}
	if err := scene.play(f); err != nil {
		return Result{}, fmt.Errorf("%s: %w", scene.Title, err)
	}
	f.awaitEnd()
	f.result.Good, f.result.Lost = f.store.tally(int(f.sent.Load()))
	f.store.change(func(s *store) { f.result.Calls = s.calls })
	f.result.Sessions = int(f.sessions.Load())
	return f.result, nil
}

// underLoad makes a scene in which messages are published before, during and after a fault.
func underLoad(title string, fault func(*fleet) error) Scene {
	return Scene{title, func(f *fleet) error {
		ctx, stop := context.WithCancel(context.Background())
		published := make(chan error)
		go func() {
			var err error
			for tick := time.Tick(time.Second / rate); err == nil && ctx.Err() == nil; <-tick {
				err = f.publish()
			}
			published <- err
		}()
		err := await("the work has begun", func() bool {
			good, missing := f.store.tally(int(f.sent.Load()))
			return good-missing >= 2*rate
		})
		if err == nil {
			err = fault(f)
			time.Sleep(time.Second)
		}
		stop()
		return errors.Join(err, <-published)
	}}
}

func outage(title string, c condition, length time.Duration) Scene {
	return underLoad(fmt.Sprintf("%s (%.0f s)", title, length.Seconds()), func(f *fleet) error {
		f.store.set(c)
		time.Sleep(length)
		f.store.set(working)
		return nil
	})
}

// Outage has the store refuse every replica.
func Outage(length time.Duration) Scene { return outage("The database is down", refusing, length) }

// SilentOutage has the store answer no replica.
func SilentOutage(length time.Duration) Scene {
	return outage("The database is silent", silent, length)
}

// BrokerRestart stops the broker for two seconds.
func BrokerRestart() Scene {
	return underLoad("The broker restarts", func(f *fleet) error { return f.Broker.Restart(2 * time.Second) })
}

// RollingRestart drains and replaces each replica in turn.
func RollingRestart() Scene {
	return underLoad("A rolling restart", func(f *fleet) error {
		for i, m := range f.members {
			if err := errors.Join(m.stop(), f.start(i)); err != nil {
				return err
			}
		}
		return nil
	})
}

// BrokenReplica has one replica fail every message. The scene lasts for at least that long, and
// until the replica rests, if it is going to.
func BrokenReplica(length time.Duration) Scene {
	return underLoad("One replica fails every message", func(f *fleet) error {
		f.store.change(func(s *store) { s.isBroken = true })
		return f.watchFor("resting", length)
	})
}

// DeadConsumer closes one replica's connection to the broker for good.
func DeadConsumer(length time.Duration) Scene {
	return underLoad("One replica's connection is closed for good", func(f *fleet) error {
		f.members[0].client.Close()
		return f.watchFor("sessions fail", length)
	})
}

func (f *fleet) watchFor(reason string, length time.Duration) error {
	began := time.Now()
	if !f.Plain {
		if err := await("the consumer's check says "+reason, func() bool { return f.reason() == reason }); err != nil {
			return err
		}
		f.result.ShownAfter = time.Since(began)
	}
	time.Sleep(length - time.Since(began))
	return nil
}

// Backlog publishes messages as fast as it can. One in oneInBad is bad, unless that is zero.
func Backlog(messages, oneInBad int) Scene {
	title := "A backlog of good messages"
	if oneInBad > 0 {
		title = fmt.Sprintf("A backlog in which one message in %d is bad", oneInBad)
	}
	return Scene{title, func(f *fleet) error {
		f.store.change(func(s *store) { s.oneInBad = oneInBad })
		began := time.Now()
		for range messages {
			if err := f.publish(); err != nil {
				return err
			}
		}
		f.awaitEnd()
		good, missing := f.store.tally(messages)
		f.result.Throughput = float64(good-missing) / time.Since(began).Seconds()
		return nil
	}}
}
