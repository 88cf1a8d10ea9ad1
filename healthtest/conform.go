package healthtest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// A Subject is a checker, with the means to disturb what it checks. The
// dependency must be healthy to begin with.
type Subject struct {
	Checker health.Checker

	// Break makes the dependency refuse, or answer wrongly. The checker must then
	// fail, though that may be excused. Required.
	Break func()

	// Stall makes it stop answering. Nil means that it cannot.
	Stall func()

	// Heal undoes Break and Stall. Nil means that a fault is final; Stall must
	// then be nil too.
	Heal func()
}

const (
	// attemptLimit is the time that a call gets. It is a registry's default.
	attemptLimit = 3 * time.Second

	// overrun is how long a call may outlive its context.
	overrun = 2 * time.Second

	// patience is how long a change in the dependency may take to show.
	patience = 60 * time.Second
)

// Conform tests that a checker keeps the rules that a registry relies on, and
// fails t with the first that it breaks. It works on real time and inside
// synctest. Run it with -race.
func Conform(t testing.TB, s Subject) {
	t.Helper()
	stallsForGood := s.Stall != nil && s.Heal == nil
	if s.Checker == nil || s.Break == nil || stallsForGood {
		t.Fatal("healthtest.Conform: a Subject needs Checker and Break, and Heal if it has Stall")
	}
	rules := []struct {
		text    string
		applies bool
		test    func() error
	}{
		{"a well-configured checker is valid", true, s.valid},
		{"it passes while the dependency is healthy", true, s.passes},
		{"it may be called concurrently", true, s.concurrent},
		{"it returns when its context has ended, and works afterwards", true, s.cancelled},
		{"it fails while the dependency is broken", true, s.breaks},
		{"it recovers by itself", s.Heal != nil, s.recovers},
		{"it fails by its deadline when the dependency stalls", s.Stall != nil, s.stalls},
		{"it recovers from a stall", s.Stall != nil, s.recovers},
	}
	for _, rule := range rules {
		if !rule.applies {
			continue
		}
		if err := rule.test(); err != nil {
			t.Errorf("checker breaks the rule %q: %v", rule.text, err)
			return
		}
	}
}

func (s Subject) valid() error {
	reg := health.New(health.Config{Env: map[string]string{}})
	defer reg.Close()
	return reg.Register(health.Check{Name: "subject", Checker: s.Checker})
}

// passes waits for a pass without a warning.
func (s Subject) passes() error {
	return s.await(func(result error) bool { return result == nil })
}

// fails waits for a failure, which may be excused.
func (s Subject) fails() error {
	return s.await(func(result error) bool { return !health.OutcomeOf(result).Works() })
}

func (s Subject) recovers() error {
	s.Heal()
	return s.passes()
}

func (s Subject) breaks() error {
	s.Break()
	if err := s.fails(); err != nil {
		return err
	}
	for range 3 {
		result, misconduct := s.call(attemptLimit)
		if misconduct != nil {
			return misconduct
		}
		if result == nil {
			return errors.New("Check failed, then passed again")
		}
	}
	return nil
}

func (s Subject) stalls() error {
	s.Stall()
	if err := s.fails(); err != nil {
		return err
	}
	// A timeout of the checker's own could pass for heeding the usual deadline.
	_, misconduct := s.call(100 * time.Millisecond)
	return misconduct
}

func (s Subject) concurrent() error {
	const callers = 4
	errs := make(chan error, callers)
	for range callers {
		go func() {
			result, misconduct := s.call(attemptLimit)
			errs <- errors.Join(result, misconduct)
		}()
	}
	var all error
	for range callers {
		all = errors.Join(all, <-errs)
	}
	return all
}

func (s Subject) cancelled() error {
	if _, misconduct := s.call(0); misconduct != nil {
		return misconduct
	}
	return s.passes()
}

// await calls the checker until it gives a result that is wanted.
func (s Subject) await(wanted func(result error) bool) error {
	deadline := time.Now().Add(patience)
	for {
		result, misconduct := s.call(attemptLimit)
		switch {
		case misconduct != nil:
			return misconduct
		case wanted(result):
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("after %v, Check still returns %v", patience, result) //nolint:errorlint // It may be nil.
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// call returns what Check returned, or else what it did instead of returning.
func (s Subject) call(limit time.Duration) (result, misconduct error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	overdue, stop := context.WithTimeout(context.Background(), limit+overrun)
	defer stop()
	var returned atomic.Bool
	var calls checkkit.Calls
	result = calls.Do(overdue, 1, func(context.Context) error {
		err := s.Checker.Check(ctx)
		returned.Store(true)
		return err
	})
	switch {
	case !returned.Load() && errors.Is(result, health.ErrPanic):
		return nil, result
	case overdue.Err() != nil:
		return nil, fmt.Errorf("Check had not returned %v after its context ended", overrun)
	}
	return result, nil
}
