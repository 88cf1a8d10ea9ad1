package healthtest

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A Fake is a health.Checker that does what it was last told to. The zero value
// passes. It is safe for concurrent use.
//
// A registry sees a change at the check's next attempt: let time pass, or call
// Refresh.
type Fake struct {
	mu      sync.Mutex
	calls   int
	script  []error       // the last one repeats; empty means pass
	panics  string        // with this message, unless empty
	release chan struct{} // non-nil while hanging
}

// Pass makes calls return nil.
func (f *Fake) Pass() { f.Script() }

// Fail makes calls return err, or if that is nil, an error of the fake's own.
func (f *Fake) Fail(err error) {
	if err == nil {
		err = errors.New("healthtest: told to fail")
	}
	f.Script(err)
}

// Script makes calls return the results in turn, and the last from then on.
func (f *Fake) Script(results ...error) { f.set(slices.Clone(results), "", nil) }

// Hang makes each call block until its context ends or the fake is told to do
// something else.
func (f *Fake) Hang() { f.set(nil, "", make(chan struct{})) }

// Panic makes calls panic with the message.
func (f *Fake) Panic(message string) { f.set(nil, "healthtest: "+message, nil) }

// Calls returns how many calls of Check have begun.
func (f *Fake) Calls() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.calls
}

// Check does what the fake was last told to.
func (f *Fake) Check(ctx context.Context) error {
	f.mu.Lock()
	f.calls++
	for f.release != nil {
		release := f.release
		f.mu.Unlock()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-release:
		}
		f.mu.Lock()
	}
	defer f.mu.Unlock()
	if f.panics != "" {
		panic(f.panics)
	}
	if len(f.script) == 0 {
		return nil
	}
	err := f.script[0]
	if len(f.script) > 1 {
		f.script = f.script[1:]
	}
	return err
}

func (f *Fake) set(script []error, panics string, release chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.release != nil {
		close(f.release)
	}
	f.script, f.panics, f.release = script, panics, release
}
