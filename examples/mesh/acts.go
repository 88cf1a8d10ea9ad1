package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/health/health/internal/lab"
)

// The patterns below have a letter for each column; timeline.go explains them.

func actOne(ctx context.Context, out io.Writer, replicas []*replica) error {
	if err := start(ctx, replicas); err != nil {
		return err
	}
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

func actTwo(ctx context.Context, out io.Writer, replicas []*replica, cluster *lab.Cluster) error {
	if err := addWitnesses(ctx, replicas); err != nil {
		return err
	}
	fmt.Fprint(out, "\nAct 2. With a witness, a replica asks its peers whose fault it is.\n\n")
	c := replicas[2]
	t := newTimeline(ctx, out, replicas, flagOn, witnessed)
	t.until("ooo ooo", "222 ???")

	t.event("c alone loses etcd", infallible(c.link.Refuse))
	t.until("22X 22X", "22? 22?")
	t.event("c is healed: it had left service either way", c.link.Heal)
	t.until("ooo ooo", "22? 22?")

	outage := "etcd loses its quorum: two members of three stop"
	begin := infallible(func() { cluster.Stop(0, 1) })
	end := func() error { return cluster.Start(0, 1) }
	if cluster == nil {
		outage = "all lose etcd: their links are cut, and your etcd is left alone"
		var links lab.Link
		for _, r := range replicas {
			links = append(links, r.link...)
		}
		begin, end = infallible(links.Refuse), links.Heal
	}
	t.event(outage, begin)
	t.until("XXX www", "??? 222")
	t.hold(2*time.Second, "XXX www")
	t.event("etcd is back: only with a witness had anyone been serving", end)
	t.until("ooo ooo", "??? 222")
	return t.err
}

func infallible(f func()) func() error { return func() error { f(); return nil } }
