package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/usercode"
)

// This file decides when peers are asked.

const (
	surveyGap  = 30 * time.Second // between surveys that go well
	requestGap = 10 * time.Second // of rest for each request of a survey
	maxAskTime = 2 * time.Second
)

// investigate holds a round if one is due, and returns the finding; or else the
// crash of Config.Client.
func (f *Fleet) investigate(ctx context.Context, o *outage) (_ finding, crash error) {
	var size int
	f.withTurn(func(now time.Time) bool {
		if now.Sub(o.confirmed) >= o.rest() {
			size = f.pace.take(now, o.stake == compared) // real requests are failing meanwhile
		}
		return size > 0
	}, func() {
		disturbed := checkkit.Disturbed(ctx)
		limited, cancel := askTime(ctx)
		defer cancel()
		f.roster.refresh(limited)
		sent := time.Now()
		answers := f.askAll(limited, f.roster.sample(size))
		if crash = crashIn(answers); crash != nil || disturbed() {
			return // we were cancelled or frozen: the silence is not the peers'
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.noteContactLocked(answers)
		f.judgeLocked(answers, sent)
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	return o.finding, crash
}

// troubledLocked returns the guards that have a finding to make.
func (f *Fleet) troubledLocked(now time.Time) (troubled []*guard) {
	for _, g := range f.guards {
		if g.outage != nil && g.runsLocked(now) {
			troubled = append(troubled, g)
		}
	}
	return troubled
}

// rest returns how long a finding needs no round of its own.
func (o *outage) rest() time.Duration {
	if o.finding.kind == settled || o.stake == compared && o.finding.kind != nothing || o.stake == newcomer && o.finding.kind == ours {
		return 4 * time.Second
	}
	return 0
}

// judgeLocked gives a round's answers to each of those. The caller owns the roster.
func (f *Fleet) judgeLocked(answers []answer, sent time.Time) {
	available := len(f.roster.sample(wideSample))
	answers = slices.DeleteFunc(answers, func(a answer) bool { return a.self })
	r := round{
		now: time.Now(), contact: f.contact, oldList: f.roster.mayBeOld(), sampled: f.roster.listed > wideSample,
		whole: len(answers) >= min(available, wideSample-1), // one may have been ourselves
	}
	f.pace.wide = 0
	for _, g := range f.troubledLocked(sent) {
		var all, first tally
		oldest := sent.Add(-g.shelfLifeLocked())
		if g.stake == compared {
			oldest = time.Time{} // its evidence is made when it is asked for
		}
		for i, a := range answers {
			if all.add(a, g.name, g.outage.began, oldest); i < firstSample {
				first = all
			}
		}
		if g.outage.judge(all, first, r, &f.cfg, sent.Sub(g.outage.began) < g.beat) {
			f.pace.wide = available
		}
	}
}

func (f *Fleet) noteContactLocked(answers []answer) {
	if slices.ContainsFunc(answers, answer.fromPeer) {
		f.contact, f.trouble = contact{met: true}, nil
	} else if f.contact.lostSince.IsZero() {
		f.contact.lostSince = time.Now()
	}
}

// survey makes sure, now and then, that some peer could be asked in an outage.
// It returns the result of an attempt whose inner checker has passed, with a
// warning or with nil.
func (f *Fleet) survey(ctx context.Context, warning error) error {
	var crash error
	f.withTurn(func(now time.Time) bool { return !now.Before(f.nextSurvey) }, func() {
		disturbed := checkkit.Disturbed(ctx)
		limited, cancel := askTime(ctx)
		defer cancel()
		f.roster.refresh(limited)
		answers := f.findAnyPeer(limited)
		if crash = crashIn(answers); crash != nil || disturbed() {
			return
		}

		trouble, gap := error(nil), surveyGap
		if !slices.ContainsFunc(answers, answer.fromPeer) {
			trouble, gap = f.explainIsolation(answers), requestGap
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.noteContactLocked(answers)
		gap = max(gap, time.Duration(len(answers))*requestGap)
		if !f.contact.met { // replicas that start together miss one another at first
			gap = min(gap, max(roundGap, 2*time.Since(f.contact.lostSince)))
		}
		f.trouble, f.nextSurvey = trouble, time.Now().Add(gap)
	})
	f.mu.Lock()
	trouble := f.trouble
	f.mu.Unlock()
	switch {
	case crash != nil:
		return fmt.Errorf("witness: asking a peer: %w", crash)
	case trouble != nil:
		return health.Degraded(errors.Join(warning, health.WithReason(trouble, "no peer answers")))
	}
	return warning
}

// findAnyPeer asks one peer, and the rest of the sample only if that one fails.
func (f *Fleet) findAnyPeer(ctx context.Context) (answers []answer) {
	half, cancel := context.WithTimeout(ctx, checkkit.TimeLeft(ctx)/2)
	defer cancel()
	for sample := f.roster.sample(firstSample); len(sample) > 0; sample = sample[1:] {
		a := f.askAll(half, sample[:1])[0]
		switch answers = append(answers, a); {
		case a.fromPeer():
			return answers
		case !a.self:
			return append(answers, f.askAll(ctx, sample[1:])...)
		}
	}
	return answers
}

func (f *Fleet) explainIsolation(answers []answer) error {
	const lead = "witness: no peer can be reached or gives a usable answer, so an outage could not be judged"
	for _, a := range answers {
		if !a.self {
			return fmt.Errorf("%s: %s: %w", lead, httpcall.Redact(a.url), a.err)
		}
	}
	return fmt.Errorf("%s: %w", lead, cmp.Or(f.roster.err, errors.New("no other replica is listed")))
}

// withTurn runs ask, without the lock, if nobody else is asking and due, which
// runs under the lock, agrees.
func (f *Fleet) withTurn(due func(now time.Time) bool, ask func()) {
	f.mu.Lock()
	if f.asking || !due(time.Now()) {
		f.mu.Unlock()
		return
	}
	f.asking = true
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.asking = false
	}()
	ask()
}

// askTime leaves enough of the attempt to return a result.
func askTime(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(checkkit.TimeLeft(ctx)*4/5, maxAskTime))
}

func (f *Fleet) askAll(ctx context.Context, urls []string) []answer {
	answers := make([]answer, len(urls))
	var wg sync.WaitGroup
	for i, url := range urls {
		wg.Go(func() { f.askSafely(ctx, url, false, &answers[i]) })
	}
	wg.Wait()

	for i := range answers {
		a := &answers[i]
		if a.fromPeer() && slices.ContainsFunc(answers[:i], func(b answer) bool { return b.id == a.id }) {
			a.err = errors.New("the same replica under another address")
		}
	}
	f.roster.learn(answers)
	return answers
}

// askSafely sets a even if Config.Client crashes, after which it may not return.
func (f *Fleet) askSafely(ctx context.Context, url string, withState bool, a *answer) {
	usercode.Run(func() error { *a = f.ask(ctx, url, withState); return nil }, func(crash error) {
		if crash != nil {
			*a = answer{url: url, err: crash}
		}
	})
}

// crashIn returns the error of a request in which Config.Client has crashed, or nil.
func crashIn(answers []answer) error {
	for _, a := range answers {
		if errors.Is(a.err, health.ErrPanic) {
			return a.err
		}
	}
	return nil
}
