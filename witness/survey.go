package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// This file makes sure, now and then, that some peer could be asked in an outage.

const (
	// surveyGap is the pause after a survey that has gone well.
	surveyGap = 30 * time.Second

	// requestGap is the least pause for each request that a survey has made.
	requestGap = 10 * time.Second
)

// survey looks for a peer, if that is due. It returns the result of an attempt whose inner
// checker has passed, with a warning or with nil.
func (f *Fleet) survey(ctx context.Context, warning error) error {
	if f.takeTurn(func(now time.Time) bool { return !now.Before(f.nextSurvey) }) {
		if crash := f.holdSurvey(ctx); crash != nil {
			return fmt.Errorf("witness: asking a peer: %w", crash)
		}
	}
	f.mu.Lock()
	trouble := f.trouble
	f.mu.Unlock()
	if trouble != nil {
		return health.Degraded(errors.Join(warning, health.WithReason(trouble, "no peer answers")))
	}
	return warning
}

// holdSurvey ends the turn.
func (f *Fleet) holdSurvey(ctx context.Context) (crash error) {
	defer f.endTurn()
	disturbed := checkkit.Disturbed(ctx)
	ctx, cancel := withAskTime(ctx)
	defer cancel()
	f.roster.refresh(ctx)
	answers := f.findAnyPeer(ctx)
	if crash := crashIn(answers); crash != nil {
		return crash
	}
	if disturbed() {
		return nil
	}

	var trouble error
	gap := surveyGap
	if !slices.ContainsFunc(answers, answer.fromPeer) {
		trouble = f.explainIsolation(answers)
		gap = requestGap
	}
	gap = max(gap, time.Duration(len(answers))*requestGap)

	f.mu.Lock()
	defer f.mu.Unlock()
	f.noteContactLocked(answers)
	if !f.contact.met { // Replicas that start together miss one another at first.
		gap = min(gap, max(roundGap, 2*time.Since(f.contact.lostSince)))
	}
	f.trouble = trouble
	f.nextSurvey = time.Now().Add(gap)
	return nil
}

// findAnyPeer asks one peer, and the rest of the sample only if that one fails.
func (f *Fleet) findAnyPeer(ctx context.Context) (answers []answer) {
	firstHalf, cancel := context.WithTimeout(ctx, checkkit.TimeLeft(ctx)/2)
	defer cancel()
	sample := f.roster.sample(firstSample)
	for i := range sample {
		a := f.askAll(firstHalf, sample[i:i+1], question{})[0]
		answers = append(answers, a)
		if a.fromPeer() {
			return answers
		}
		if !a.self {
			return append(answers, f.askAll(ctx, sample[i+1:], question{})...)
		}
	}
	return answers
}

func (f *Fleet) explainIsolation(answers []answer) error {
	const lead = "witness: no peer can be reached or gives a usable answer, so an outage could not be judged"
	for _, a := range answers {
		if !a.self {
			return fmt.Errorf("%s: %s: %w", lead, checkkit.RedactURL(a.url), a.err)
		}
	}
	return fmt.Errorf("%s: %w", lead, cmp.Or(f.roster.err, errors.New("no other replica is listed")))
}
