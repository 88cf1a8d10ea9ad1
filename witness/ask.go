package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/usercode"
)

// This file decides when peers are asked.

const (
	sampleSize = 8
	roundGap   = time.Second      // between rounds, in an outage
	surveyGap  = 30 * time.Second // between surveys that go well
	requestGap = 10 * time.Second // of rest for each request of a survey
	maxAskTime = 2 * time.Second
)

// investigate holds a round if one is due, and returns the finding.
func (c *Checker) investigate(ctx context.Context, o *outage) finding {
	c.withTurn(func(now time.Time) bool {
		if o.settled(c.cfg.SettleAfter, now) || now.Before(c.nextRound) {
			return false
		}
		c.nextRound = now.Add(roundGap)
		return true
	}, func() {
		limited, cancel := askTime(ctx)
		defer cancel()
		c.roster.refresh(limited)
		answers := c.askAll(limited, c.roster.sample())
		if usercode.Ended(ctx) != nil {
			return // we were cancelled or frozen: the silence is not the peers'
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		o.judge(o.count(answers), c.met, c.cfg.MinPassing, time.Now())
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	return o.finding
}

// survey makes sure, now and then, that some peer could be asked in an outage.
// It returns why none can.
func (c *Checker) survey(ctx context.Context) error {
	c.withTurn(func(now time.Time) bool { return !now.Before(c.nextSurvey) }, func() {
		limited, cancel := askTime(ctx)
		defer cancel()
		c.roster.refresh(limited)
		answers := c.findAnyPeer(limited)
		if usercode.Ended(ctx) != nil {
			return
		}

		trouble, gap := error(nil), surveyGap
		if !slices.ContainsFunc(answers, answer.fromPeer) {
			trouble, gap = c.explainIsolation(answers), requestGap
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.trouble, c.nextSurvey = trouble, time.Now().Add(max(gap, time.Duration(len(answers))*requestGap))
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.trouble
}

// findAnyPeer asks one peer, and the rest of the sample only if that one fails.
func (c *Checker) findAnyPeer(ctx context.Context) (answers []answer) {
	half, cancel := context.WithTimeout(ctx, budget.Left(ctx)/2)
	defer cancel()
	for sample := c.roster.sample(); len(sample) > 0; sample = sample[1:] {
		a := c.askAll(half, sample[:1])[0]
		switch answers = append(answers, a); {
		case a.fromPeer():
			return answers
		case !a.self:
			return append(answers, c.askAll(ctx, sample[1:])...)
		}
	}
	return answers
}

func (c *Checker) explainIsolation(answers []answer) error {
	const lead = "witness: no peer can be reached or gives a usable answer, so an outage could not be judged"
	for _, a := range answers {
		if !a.self {
			return fmt.Errorf("%s: %s: %w", lead, httpcall.Redact(a.url), a.err)
		}
	}
	return fmt.Errorf("%s: %w", lead, cmp.Or(c.roster.err, errors.New("no other replica is listed")))
}

// withTurn runs ask, without the lock, if nobody else is asking and due, which
// runs under the lock, agrees.
func (c *Checker) withTurn(due func(now time.Time) bool, ask func()) {
	c.mu.Lock()
	if c.asking || !due(time.Now()) {
		c.mu.Unlock()
		return
	}
	c.asking = true
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.asking = false
	}()
	ask()
}

// askTime leaves enough of the attempt to return a result.
func askTime(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(budget.Left(ctx)*4/5, maxAskTime))
}

func (c *Checker) askAll(ctx context.Context, urls []string) []answer {
	answers := make([]answer, len(urls))
	var wg sync.WaitGroup
	for i, url := range urls {
		wg.Go(func() { answers[i] = c.ask(ctx, url) })
	}
	wg.Wait()

	for i := range answers {
		a := &answers[i]
		if a.fromPeer() && slices.ContainsFunc(answers[:i], func(b answer) bool { return b.id == a.id }) {
			a.err = errors.New("the same replica under another address")
		}
	}
	c.roster.learn(answers)
	if slices.ContainsFunc(answers, answer.fromPeer) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.met, c.trouble = true, nil
	}
	return answers
}
