package checkkit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/usercode"
)

const (
	// callsPerWait is how many calls are begun within maxWait, while none answers.
	callsPerWait = 6

	// maxRunningCalls bounds the calls that have not returned, with those that ignore their context.
	maxRunningCalls = 32
)

// ErrNoAnswer is returned by a call that could not tell.
var ErrNoAnswer = errors.New("no answer")

// Patient asks through a pool that the application shares. Silence there may only mean that
// the pool is busy, so a call outlives its attempt, and keeps its place in the queue. It is
// safe for concurrent use, and the zero value works.
type Patient struct {
	holding atomic.Int32 // This many calls are in Hold, and have not given up.

	mu       sync.Mutex
	running  int
	calls    int       // This many calls have begun. A call's number is its place among them.
	pending  time.Time // The newest call began then. It is zero once that call has returned.
	silence  time.Time // The first call since the last answer began then.
	answerer int       // This is the number of the call that gave the last answer, or zero if none has.
	last     outcome.Reading
	answered chan struct{} // It is closed at the next answer.
}

// Ask returns the next answer that f gives, to this call or an earlier one. Without one it
// returns what was known: a failure stands, and a pass becomes a warning, until nothing has
// answered for maxWait. what names the silent party. f's context ends after maxWait.
func (p *Patient) Ask(
	ctx context.Context, maxWait time.Duration, what func() string, f func(context.Context) error,
) error {
	if err := budget.Ended(ctx); err != nil {
		return err
	}
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	select {
	case <-p.call(ctx, maxWait, f):
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return ctx.Err()
		}
	}
	p.mu.Lock()
	silence := p.silence
	last := p.last
	everAnswered := p.answerer > 0
	full := p.running >= maxRunningCalls
	p.mu.Unlock()

	silent := time.Since(silence)
	stillPatient := everAnswered && silent < maxWait
	failureStands := stillPatient && !last.Outcome.Works()
	if silence.IsZero() || failureStands {
		return last.Err
	}
	err := fmt.Errorf("%s has not answered for %v: %w", what(), silent.Round(time.Second), budget.ErrLate)
	if full {
		err = fmt.Errorf("%w; %d calls are stuck in the client, which needs a read timeout", err, maxRunningCalls)
	}
	if stillPatient {
		return outcome.As(outcome.WithReason(err, "busy or silent"), outcome.Degraded)
	}
	return err
}

// Hold is for a step that keeps a connection from the application. The step may take long only
// if no other call is in one, so that calls never crowd the application out.
func (p *Patient) Hold(ctx context.Context) (_ context.Context, done func()) {
	limit := budget.Left(ctx)
	if p.holding.Add(1) > 1 {
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(ctx, func() { p.holding.Add(-1) })
	return ctx, func() {
		if stop() {
			p.holding.Add(-1)
		}
		cancel()
	}
}

// Works reports whether the last answer was a pass.
func (p *Patient) Works() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.answerer > 0 && p.last.Outcome.Works()
}

// call begins a call if one is due, and returns a channel that is closed at the next answer.
func (p *Patient) call(ctx context.Context, maxWait time.Duration, f func(context.Context) error) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.answered == nil {
		p.answered = make(chan struct{})
	}
	if p.silence.IsZero() {
		p.silence = now
	}
	isDue := p.pending.IsZero() || now.Sub(p.pending) >= maxWait/callsPerWait
	if isDue && p.running < maxRunningCalls {
		p.running++
		p.calls++
		p.pending = now
		number := p.calls
		ctx, cancel := budget.Outlive(ctx, max(maxWait, budget.Left(ctx)))
		go usercode.Run(func() error { return f(ctx) }, func(err error) {
			got := outcome.Of(err)
			told := budget.Ended(ctx) == nil && !errors.Is(got.Err, ErrNoAnswer)
			cancel()
			p.returned(number, got, told)
		})
	}
	return p.answered
}

func (p *Patient) returned(number int, got outcome.Reading, told bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	if number == p.calls {
		p.pending = time.Time{}
	}
	// An old call's error may be that of a connection which is long dead. Its pass shows that the pool serves.
	confirmsPass := got.Outcome.Works() && p.last.Outcome.Works()
	counts := number > p.answerer || confirmsPass
	if told && counts {
		p.answerer = max(number, p.answerer)
		p.last = got
		p.silence = time.Time{}
		close(p.answered)
		p.answered = make(chan struct{})
	}
}
