package witness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/health/health"
)

// This file is the door through which a replica sets its real work beside that of its peers.
// The witness carries the questions and keeps the budget. What is measured, and what counts as
// worse, is the caller's business.

// Evidence is the little that every peer hears of a replica's real work.
type Evidence struct {
	// Since is when the oldest of that work began. Zero means that nothing can be told.
	Since time.Time

	// Fails says that the work does not clearly succeed. OnlySlow says that it is done, but late.
	Fails, OnlySlow bool

	// Leaving claims a place in the fleet's budget: the replica has left for this work, or is about to.
	Leaving bool

	// Away says that the replica is held back on purpose, and is no part of the fleet's capacity.
	Away bool

	// Detail is a line for the view of the fleet. It may be empty.
	Detail string
}

func (e Evidence) result() result {
	if e.Since.IsZero() {
		return result{}
	}
	return result{began: e.Since, ok: !e.Fails || e.OnlySlow, everPassed: true, leaving: e.Leaving}
}

// Work is one kind of real work that replicas compare. Its methods are called whenever a peer
// asks, and must return at once.
type Work interface {
	Evidence() Evidence

	// Answer returns what a trusted peer is told, in JSON and at most 24 KiB. It may return nil.
	Answer(from Asker, question json.RawMessage) json.RawMessage
}

// An Asker is the peer that a question comes from.
type Asker struct{ ID, Version string }

// A Comparison asks the peers about one kind of work. Package traffic has one; use that unless
// you need to measure something else.
type Comparison struct{ g *guard }

// Compare returns a comparison that peers know by name. Its Validate reports any mistake.
func (f *Fleet) Compare(name string, work Work) *Comparison {
	g := f.newGuard(name, stateless)
	g.work = work
	if work == nil {
		g.mistake = errors.New("witness: Compare needs some work")
	}
	f.offer(g)
	return &Comparison{g}
}

// Validate reports a mistake in the arguments of Compare.
func (c *Comparison) Validate() error { return c.g.Validate() }

// Attend is for the start of each attempt of the checker that owns the comparison. It ties the
// comparison to that check, and now and then makes sure that some peer can be reached. If none
// can, the result is a warning.
func (c *Comparison) Attend(ctx context.Context) error {
	g, f := c.g, c.g.fleet
	if g.mistake != nil {
		return g.mistake
	}
	_, check := health.FromContext(ctx)
	if err := f.claim(g, check); err != nil {
		return err
	}
	f.mu.Lock()
	g.last.began = time.Now()
	g.notePeriodLocked(check, 0)
	f.mu.Unlock()
	return f.survey(ctx, nil)
}

// A Reach says how many peers are asked.
type Reach int

// The reaches.
const (
	OnePeer  Reach = 1           // One, and another each time.
	FewPeers Reach = firstSample // Eight.
	AllPeers Reach = wideSample  // All of them, or 64 in a larger fleet.
)

// Ask puts a question, in JSON and at most 1 KiB, to the peers' [Work]. It returns nil if it cannot
// ask just now: a replica sends eight requests a second on average, for all its checks together.
// Its error is that of a Config.Client that has crashed.
func (c *Comparison) Ask(ctx context.Context, reach Reach, text json.RawMessage) (*Round, error) {
	f := c.g.fleet
	answers, crash := f.askNow(ctx, int(reach), question{Topic: c.g.name, Text: text})
	if crash != nil {
		return nil, fmt.Errorf("witness: asking a peer: %w", crash)
	}
	if answers == nil {
		return nil, nil
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	r := &Round{
		Listed:       f.lastRound.listed,
		Complete:     f.lastRound.complete && reach != OnePeer,
		LookupFailed: f.lastRound.lookupFailed,
		minPassing:   f.cfg.MinPassing,
		weAreReady:   f.reg.IsReady(),
	}
	shared := f.sharedTroubleLocked()
	for _, a := range answers {
		switch {
		case a.silent:
			r.Silent++
		case a.unauthorized:
			r.Refused++
		case a.err == nil:
			r.Peers = append(r.Peers, peerOf(a, c.g.name, shared))
		}
	}
	return r, nil
}

// A Round is the peers' answers to one question.
type Round struct {
	Peers []Peer

	Silent  int // This many gave no answer in time.
	Refused int // This many do not know us for a peer, as when they have an old list.
	Listed  int // This many addresses are listed in all, perhaps with our own.

	// LookupFailed says that no list of the peers could be had. A name that does not exist is an empty list.
	LookupFailed bool

	// Complete says that there was nobody more to ask, or that 64 were.
	Complete bool

	minPassing float64
	weAreReady bool
}

// A Peer is one replica's answer.
type Peer struct {
	ID      string
	Version string // It is empty if the peer has none, or does not trust us.
	Ready   bool

	// Evidence has only Since, Fails, Leaving and Away. Since is on our own clock.
	Evidence Evidence

	// Answer is that of its Work. It is nil if the peer has none, or does not trust us.
	Answer json.RawMessage

	canTakeOver   bool
	hasRightOfWay bool
}

func peerOf(a answer, name string, sharedTrouble []string) Peer {
	v, has := a.checks[name]
	if !has {
		v = vote{unable: a.unable, out: a.out}
	}
	p := Peer{
		ID:            a.id,
		Version:       a.detail.Version,
		Ready:         !v.out,
		Evidence:      Evidence{Since: v.began, Fails: !v.began.IsZero() && !v.ok, Leaving: v.leaving, Away: a.away},
		canTakeOver:   a.canTakeOver(v, sharedTrouble) && !v.leaving,
		hasRightOfWay: a.first,
	}
	if a.detail.Topic == name {
		p.Answer = a.detail.Answer
	}
	return p
}

// MayLeave returns nil if the fleet's budget has room for this replica, and otherwise an error that
// says why not. At most a quarter of a fleet leaves for its real work, or one replica if that is
// more, since strangers can make work fail. And as for any other fault, half must remain. Replicas
// that are away on purpose are left out of both counts.
//
// claimed says that our own Evidence has been saying Leaving. If too many have claimed a place at
// once, those that have left already keep theirs, and then those with the right of way.
func (r *Round) MayLeave(claimed bool) error {
	present := slices.DeleteFunc(slices.Clone(r.Peers), func(p Peer) bool { return p.Evidence.Away })
	var ahead, remaining int
	for _, p := range present {
		goesFirst := !claimed || !p.Ready
		if claimed && p.Ready == r.weAreReady {
			goesFirst = p.hasRightOfWay
		}
		if p.Evidence.Leaving && goesFirst {
			ahead++
		}
		// A peer that has claimed a place behind ours will give it up.
		givesWay := claimed && p.Evidence.Leaving && p.Ready && !p.hasRightOfWay
		if p.canTakeOver || givesWay {
			remaining++
		}
	}
	size := len(present) + 1
	places := max(size/4, 1)
	if r.Listed > wideSample {
		places = max(size/8, 1) // A lucky sample must not take us past the quarter.
	}
	unavailable := len(present) - remaining + r.Silent
	enoughRemain := remaining > 0 && (unavailable == 0 || atLeast(remaining, r.minPassing, size+r.Silent))
	if ahead < places && enoughRemain {
		return nil
	}
	return fmt.Errorf("%w: %d of %d peers cannot take traffic", ErrStillNeeded, unavailable, len(present)+r.Silent)
}
