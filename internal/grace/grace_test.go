package grace_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/grace"
)

func TestStatusFollowsResults(t *testing.T) {
	outcomes := map[rune]grace.Outcome{'+': grace.Passed, '~': grace.Degraded, '-': grace.Failed, '!': grace.Fatal}
	letters := map[grace.Status]string{grace.Pending: "?", grace.Pass: "P", grace.Warn: "W", grace.Fail: "F"}
	window := grace.Policy{Grace: 3 * time.Second}
	strict := grace.Policy{Grace: 3 * time.Second, Threshold: 3}
	unearned := grace.Policy{Grace: 3 * time.Second, Unearned: true}

	// One result a second.
	for _, tc := range []struct {
		name          string
		policy        grace.Policy
		results, want string
	}{
		{"no grace", grace.Policy{}, "+-+", "PFP"},
		{"grace must be earned", window, "--+-", "FFPW"},
		{"a warning earns it", window, "~----", "WWWWF"},
		{"short outage", window, "+---+", "PWWWP"},
		{"long outage", window, "+------+", "PWWWFFFP"},
		{"each outage gets a whole window", window, "+--+----", "PWWPWWWF"},
		{"a warning ends an outage", window, "+---~----", "PWWWWWWWF"},
		{"fatal skips the window", window, "+!-", "PFF"},
		{"fatal cuts the window short", window, "+-!", "PWF"},
		{"the first pass needs no streak", strict, "-+", "FP"},
		{"a streak ends an outage in the window", strict, "+-+++", "PWWWP"},
		{"a broken streak keeps the window running", strict, "+-++-", "PWWWF"},
		{"a failure in the window restarts the streak", strict, "+-+-+++", "PWWWWWP"},
		{"passes past the window do not fail", strict, "+---+++", "PWWWWWP"},
		{"flapping stays failed", strict, "+!++-++-+++", "PFFFFFFFFFP"},
		{"unearned grace stays pending", unearned, "----+-", "???FPW"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var s grace.State
			var got string
			for i, r := range tc.results {
				now := time.Unix(int64(i), 0)
				s = s.Next(tc.policy, outcomes[r], now, now)
				got += letters[s.Status]
			}
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestWindowOpensWhenSeenAndOldEvidenceCannotCloseIt(t *testing.T) {
	p := grace.Policy{Grace: 10 * time.Second}
	at := func(s int64) time.Time { return time.Unix(s, 0) }
	s := grace.State{}.Next(p, grace.Passed, at(0), at(0)).Next(p, grace.Failed, at(1), at(4))
	assert.Equal(t, at(14), s.Ends)
	assert.Equal(t, grace.Warn, s.Next(p, grace.Failed, at(13), at(500)).Status)
	assert.Equal(t, grace.State{Status: grace.Fail, Earned: true}, s.Next(p, grace.Failed, at(14), at(14)))
}
