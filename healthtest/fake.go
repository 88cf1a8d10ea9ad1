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
	mu    sync.Mutex
	calls int
	told  behaviour
}

// A behaviour is what a fake has been told to do. The zero value passes.
type behaviour struct {
	script  []error       // These are the results to come. The last one repeats.
	panics  string        // Calls panic with this message, unless it is empty.
	release chan struct{} // Calls hang until this is closed, unless it is nil.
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
func (f *Fake) Script(results ...error) { f.set(behaviour{script: slices.Clone(results)}) }

// Hang makes each call block until its context ends or the fake is told to do
// something else.
func (f *Fake) Hang() { f.set(behaviour{release: make(chan struct{})}) }

// Panic makes calls panic with the message.
func (f *Fake) Panic(message string) { f.set(behaviour{panics: "healthtest: " + message}) }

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
	for f.told.release != nil {
		release := f.told.release
		f.mu.Unlock()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-release:
		}
		f.mu.Lock()
	}
	defer f.mu.Unlock()
	if f.told.panics != "" {
		panic(f.told.panics)
	}
	if len(f.told.script) == 0 {
		return nil
	}
	err := f.told.script[0]
	if len(f.told.script) > 1 {
		f.told.script = f.told.script[1:]
	}
	return err
}

func (f *Fake) set(next behaviour) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.told.release != nil {
		close(f.told.release)
	}
	f.told = next
}
