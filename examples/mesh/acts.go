package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

// The patterns below have a letter for each column; timeline.go explains them.

func actOne(ctx context.Context, out io.Writer, replicas []*replica) error {
	fmt.Fprintf(out, "\nAct 1. Each replica tolerates losing etcd for %v. Each cell is its answer to GET /readyz.\n\n", grace)
	c := replicas[2]
	t := newTimeline(ctx, out, replicas, flagOn, flagOff)
	t.until("ooo ooo", "??? 222")

	t.event("c loses etcd for a second", infallible(c.link.Refuse))
	t.until("22g 22g", "222 222")
	t.hold(time.Second, "222 222")
	t.event("c is healed: it never stopped serving", c.link.Heal)
	t.until("ooo ooo", "222 222")

	t.event("c loses etcd for long: its packets are dropped", infallible(c.link.Blackhole))
	t.hold(grace-500*time.Millisecond, "222 222")
	t.until("22X 22w", "22? 222")
	t.hold(time.Second, "22X 22w")
	t.event("c is healed: it had left service only with the flag on", c.link.Heal)
	t.until("ooo ooo", "22? 222")
	return t.err
}

func infallible(f func()) func() error { return func() error { f(); return nil } }
