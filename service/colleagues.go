package service

import (
	"context"
	"encoding/json"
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

type consumerQuestion struct {
	Name string `json:"name"`
}

// A consumerReport answers it. A duration is zero if it does not hold now.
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
	if l.soundSince.IsZero() {
		return r, !l.situation.standsAside()
	}
	if l.state == open || l.state == backingOff {
		r.SoundFor = now.Sub(l.soundSince)
	}
	if r.SoundFor > 0 && l.situation.needsWork() {
		r.NeedsWorkFor = now.Sub(l.needsChanged)
	}
	return r, !l.situation.standsAside()
}

// A consumerList holds a service's consumers, without its loops. They share one entry in the witness's reply.
type consumerList struct {
	join  sync.Once
	mu    sync.Mutex
	all   []*consumer
	peers *witness.Comparison // It is nil without a fleet.
}

func (l *consumerList) add(c *consumer) {
	l.join.Do(func() {
		if c.fleet == nil {
			return
		}
		peers := c.fleet.Compare("consumers.sessions", l)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.peers = peers
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, c)
}

// need reports whether any consumer needs a check.
func (l *consumerList) need(check string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.all, func(c *consumer) bool { return slices.Contains(c.needs, check) })
}

// find returns the consumer of that name and the way to its peers, or nil for either.
func (l *consumerList) find(name string) (*consumer, *witness.Comparison) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.all, func(c *consumer) bool { return c.name == name })
	if i < 0 {
		return nil, nil
	}
	return l.all[i], l.peers
}

// Evidence makes the list a [witness.Work].
func (*consumerList) Evidence() witness.Evidence { return witness.Evidence{} }

// Answer makes the list a [witness.Work].
func (l *consumerList) Answer(_ witness.Asker, text json.RawMessage) json.RawMessage {
	var q consumerQuestion
	if json.Unmarshal(text, &q) != nil {
		return nil
	}
	c, _ := l.find(q.Name)
	if c == nil {
		return nil
	}
	c.lifeMu.Lock()
	report, tells := c.life.report(time.Now())
	c.lifeMu.Unlock()
	if !tells {
		return nil
	}
	answer, _ := json.Marshal(report) // This type cannot fail.
	return answer
}

// consultPeers asks the peers whenever the machine wants their word, until ctx ends.
func (c *consumer) consultPeers(ctx context.Context) {
	question, _ := json.Marshal(consumerQuestion{c.name}) // This type cannot fail.
	for tick := time.Tick(askEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		_, peers := c.consumers.find(c.name)
		c.lifeMu.Lock()
		isWanted := c.life.wantsPeers(time.Now())
		c.lifeMu.Unlock()
		if peers == nil || !isWanted {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, askEvery)
		round, _ := peers.Ask(limited, witness.FewPeers, question) // The check of requests reports a client that crashes.
		cancel()
		if round != nil {
			c.lifeMu.Lock()
			c.life.peers = wordOf(round, time.Now())
			c.lifeMu.Unlock()
		}
	}
}

func wordOf(round *witness.Round, now time.Time) peersWord {
	var sound, needsWork []time.Duration
	for _, peer := range round.Peers {
		var report consumerReport
		if json.Unmarshal(peer.Answer, &report) == nil {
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
