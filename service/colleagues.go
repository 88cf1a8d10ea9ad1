package service

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/health/health/witness"
)

// This file is what replicas tell one another of their consumers. Readers ignore unknown fields.

const (
	askEvery = 3 * time.Second

	// wordLife is for how long the peers' answers count.
	wordLife = 4 * askEvery
)

// A consumerReport is what a replica says of one consumer. A duration is zero if it does not hold now.
type consumerReport struct {
	SoundFor     time.Duration `json:"soundNanos"`     // Its sessions have worked for this long.
	NeedsWorkFor time.Duration `json:"needsWorkNanos"` // So have its needs, and it has a sound session.
}

// A peersWord holds what at least half of the peers that consume can say of themselves.
type peersWord struct {
	at                     time.Time
	soundFor, needsWorkFor time.Duration
}

func (w peersWord) isFresh(now time.Time) bool { return !w.at.IsZero() && now.Sub(w.at) < wordLife }

// report returns what the peers are told. A consumer that stands aside has nothing to tell.
func (l *life) report(now time.Time) (r consumerReport, tells bool) {
	if !l.soundSince.IsZero() && (l.state == open || l.state == backingOff) {
		r.SoundFor = now.Sub(l.soundSince)
	}
	if r.SoundFor > 0 && l.situation.needsWork() {
		r.NeedsWorkFor = now.Sub(l.needsChanged)
	}
	return r, !l.situation.standsAside()
}

// A consumerList holds a service's consumers, without its loops. They share one entry in the witness's
// reply, and one question, since the witness holds only one round in a second.
type consumerList struct {
	consulting sync.Once

	mu  sync.Mutex
	all []*consumer
}

func (l *consumerList) add(c *consumer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, c)
}

func (l *consumerList) list() []*consumer {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.all)
}

// need reports whether any consumer needs a check.
func (l *consumerList) need(check string) bool {
	return slices.ContainsFunc(l.list(), func(c *consumer) bool { return slices.Contains(c.needs, check) })
}

// Evidence makes the list a [witness.Work].
func (*consumerList) Evidence() witness.Evidence { return witness.Evidence{} }

// Answer makes the list a [witness.Work]. It gives the consumers' reports by their names.
func (l *consumerList) Answer(witness.Asker, json.RawMessage) json.RawMessage {
	reports := map[string]consumerReport{}
	for _, c := range l.list() {
		c.lifeMu.Lock()
		report, tells := c.life.report(time.Now())
		c.lifeMu.Unlock()
		if tells {
			reports[c.name] = report
		}
	}
	answer, _ := json.Marshal(reports) // This type cannot fail.
	return answer
}

// consult begins to answer the peers, and to ask them whenever a consumer wants their word, until
// ctx ends. It does nothing a second time.
func (l *consumerList) consult(ctx context.Context, fleet *witness.Fleet) {
	l.consulting.Do(func() {
		peers := fleet.Compare("consumers.sessions", l)
		go func() {
			for pause := askEvery; ; pause = l.askIfWanted(ctx, peers) {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
				}
			}
		}()
	})
}

// askIfWanted returns how soon it is due again.
func (l *consumerList) askIfWanted(ctx context.Context, peers *witness.Comparison) time.Duration {
	consumers := l.list()
	if !slices.ContainsFunc(consumers, (*consumer).wantsPeers) {
		return askEvery
	}
	ctx, cancel := context.WithTimeout(ctx, askEvery)
	defer cancel()
	round, _ := peers.Ask(ctx, witness.FewPeers, json.RawMessage("{}")) // The check of requests reports a client that crashes.
	if round == nil {
		return rand.N(time.Second) // Another check has the turn. A fixed pause could meet it every time.
	}

	answers := make([]map[string]consumerReport, len(round.Peers))
	for i, peer := range round.Peers {
		if json.Unmarshal(peer.Answer, &answers[i]) != nil {
			answers[i] = nil
		}
	}
	for _, c := range consumers {
		word := wordOn(c.name, answers, time.Now())
		c.lifeMu.Lock()
		c.life.peers = word
		c.lifeMu.Unlock()
	}
	return askEvery
}

func (c *consumer) wantsPeers() bool {
	c.lifeMu.Lock()
	defer c.lifeMu.Unlock()
	return c.life.wantsPeers(time.Now())
}

func wordOn(consumer string, answers []map[string]consumerReport, now time.Time) peersWord {
	var sound, needsWork []time.Duration
	for _, answer := range answers {
		if report, tells := answer[consumer]; tells {
			sound = append(sound, report.SoundFor)
			needsWork = append(needsWork, report.NeedsWorkFor)
		}
	}
	return peersWord{at: now, soundFor: reachedByHalf(sound), needsWorkFor: reachedByHalf(needsWork)}
}

func reachedByHalf(all []time.Duration) time.Duration {
	if len(all) == 0 {
		return 0
	}
	slices.Sort(all)
	return all[len(all)/2]
}
