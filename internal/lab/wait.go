package lab

import (
	"testing"
	"time"
)

// Patience is how long to wait for something that is sure to happen. It is
// generous so that a busy machine does not fail a test.
const Patience = 90 * time.Second

const pollInterval = 10 * time.Millisecond

// Await polls until cond holds, and fails the test if Patience runs out.
func Await(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !cond(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %v waiting until %s", Patience, what)
		}
	}
}

// Hold polls for d, and fails the test if cond is ever false.
func Hold(t testing.TB, d time.Duration, what string, cond func() bool) {
	t.Helper()
	start := time.Now()
	Await(t, "the time is up", func() bool {
		t.Helper()
		if !cond() {
			t.Fatalf("after %v it is no longer true that %s", time.Since(start), what)
		}
		return time.Since(start) >= d
	})
}
