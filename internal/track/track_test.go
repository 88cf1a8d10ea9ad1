package track_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/outcome"
	"github.com/health/health/internal/track"
)

const (
	ms = time.Millisecond
	s  = time.Second
)

var (
	outcomes = map[rune]outcome.Outcome{'+': outcome.Passed, '~': outcome.Degraded, 'x': outcome.Excused, '.': outcome.NotYet, '-': outcome.Failed, '!': outcome.Fatal, '#': outcome.Ended}
	letters  = map[track.State]string{
		track.Untried: "?", track.Waiting: "w", track.OnProbation: "o", track.Passing: "P", track.Degraded: "D", track.Excused: "X", track.Tolerated: "T", track.Failed: "F", track.Dead: "#",
	}
)

// A life is a check, with a clock that the test moves.
type life struct {
	track.Check
	policy track.Policy
	now    counted.Moment
}

func begin(p track.Policy) *life {
	p.Readiness, p.MaxCalls = p.Readiness || !p.Liveness && !p.Startup, max(p.MaxCalls, 1)
	if p.Interval == 0 {
		p.Interval = time.Minute
	}
	p.Timeout = 3 * s
	l := &life{Check: track.New(p), policy: p}
	l.do(track.Event{Kind: track.Start})
	return l
}

func (l *life) do(ev track.Event) track.Change { return l.Step(ev, l.now) }

func (l *life) pass(d time.Duration) { l.now.Real, l.now.Counted = l.now.Real+d, l.now.Counted+d }

func reading(r rune) *outcome.Reading {
	return &outcome.Reading{Err: errors.New(string(r)), Outcome: outcomes[r]}
}

func (l *life) configure(change func(*track.Policy)) track.Change {
	change(&l.policy)
	return l.do(track.Event{Kind: track.Configure, Policy: &l.policy})
}

func TestStatesFollowResults(t *testing.T) {
	window := track.Policy{Grace: 3 * s}
	strict := track.Policy{Grace: 3 * s, SuccessThreshold: 3}
	live := track.Policy{Grace: 3 * s, Liveness: true}
	both := track.Policy{Grace: 3 * s, Liveness: true, Readiness: true}

	// One event a second: a result, or S for the end of startup, O and I for off and
	// on, R for Resume, and _ for nothing.
	for _, tc := range []struct {
		name         string
		policy       track.Policy
		events, want string
	}{
		{"no grace", track.Policy{}, "+-+", "PFP"},
		{"grace must be earned", window, "--+-", "FFPT"},
		{"a warning earns it", window, "~----", "DTTTF"},
		{"short outage", window, "+---+", "PTTTP"},
		{"long outage", window, "+------+", "PTTTFFFP"},
		{"each outage gets a whole window", window, "+--+----", "PTTPTTTF"},
		{"a warning ends an outage", window, "+---~----", "PTTTDTTTF"},
		{"an excused failure opens no window", window, "xxxx----", "XXXXTTTF"},
		{"and closes one", window, "+---x-", "PTTTXT"},
		{"what is not there yet waits, without grace", window, "..+.-+", "wwPwFP"},
		{"fatal skips the window", window, "+!-", "PFF"},
		{"fatal cuts the window short", window, "+-!", "PTF"},
		{"the first pass needs no streak", strict, "-+", "FP"},
		{"a streak ends an outage in the window", strict, "+-+++", "PTTTP"},
		{"a broken streak keeps the window running", strict, "+-++-", "PTTTF"},
		{"a failure in the window restarts the streak", strict, "+-+-+++", "PTTTTTP"},
		{"passes past the window do not fail", strict, "+---+++", "PTTTTTP"},
		{"flapping stays failed", strict, "+!++-++-+++", "PFFFFFFFFFP"},
		{"liveness need not earn its window", live, "----+-", "oooFPT"},
		{"and gets a new one when startup ends", live, "----S----", "oooF?oooF"},
		{"which readiness does not", both, "+--S---", "PTTTooF"},
		{"time spent off uses up no grace", window, "+-O____I--", "PTTTTTTTTF"},
		{"a first pass after off needs no streak", strict, "S+!OI+", "?PFFFP"},
		{"a result while off is ignored", window, "+O!I", "PPPP"},
		{"liveness back from off is judged afresh", live, "S+!OI-", "?PFF?o"},
		{"what has ended stays dead", live, "#S-OI-", "######"},
		{"unless its wrapper passes", live, "#+", "#P"},
		{"a startup check finishes", track.Policy{Startup: true}, "-+-", "FPP"},
		{"and starts again without grace", track.Policy{Startup: true, Grace: time.Hour}, "+R-+", "P?FP"},
	} {
		l, got := begin(tc.policy), ""
		for _, r := range tc.events {
			switch r {
			case 'S':
				l.do(track.Event{Kind: track.StartupOver})
			case 'O', 'I':
				l.configure(func(p *track.Policy) { p.Mode = map[rune]uint8{'O': track.Off}[r] })
			case 'R':
				l.do(track.Event{Kind: track.Resume})
			case '_':
			default:
				l.do(track.Event{Kind: track.Told, Reading: reading(r)})
			}
			got += letters[l.State]
			l.pass(s)
		}
		assert.Equal(t, tc.want, got, tc.name)
	}
}

// act does one word of a script, and says what came of it.
func (l *life) act(t *testing.T, word string) string {
	var change track.Change
	switch verb, arg, _ := strings.Cut(word, ":"); verb {
	case "wake": // when it is due
		l.pass(max(l.Due(l.now)-l.now.Real, 0))
		change = l.do(track.Event{Kind: track.Wake})
	case "wait", "freeze":
		d, err := time.ParseDuration(arg)
		require.NoError(t, err)
		if l.now.Real += d; verb == "wait" {
			l.now.Counted += d
		}
		return ""
	case "return", "late": // the call of this attempt, or of the first
		change = l.do(track.Event{Kind: track.Returned, Seq: map[string]uint64{"return": l.Seq, "late": 1}[verb], Reading: reading(rune(arg[0]))})
	case "pause":
		change = l.do(track.Event{Kind: track.Pause})
		l.do(track.Event{Kind: track.Resume})
	default:
		change = l.do(track.Event{Kind: map[string]track.Kind{"hurry": track.Hurry, "started": track.StartupOver, "retire": track.Retire}[verb]})
	}
	at := "@" + l.now.Counted.String()
	switch {
	case change.Call:
		return "call" + at + "/" + l.TimeLeft(l.now).String()
	case change.Began:
		return "queued" + at
	case change.TimedOut:
		return "timeout" + at + "=" + letters[change.To.State] + change.Result.Err.Error()[:1]
	case change.Result != nil:
		return letters[change.To.State]
	case change.Ended:
		return "dropped" + at
	}
	return ""
}

func TestAnAttemptsCourse(t *testing.T) {
	hourly := track.Policy{Interval: time.Hour, RetryInterval: 80 * s}
	crowded, window, live := hourly, hourly, hourly
	crowded.MaxCalls, window.Grace, live.Liveness = 9, 10*s, true
	for _, tc := range []struct {
		name         string
		policy       track.Policy
		script, want string
	}{
		{"a pass", hourly, "wake return:+ wake", "call@0s/3s P call@1h0m0s/3s"},
		{"a hurry waits its turn", hourly, "wake hurry return:+ wake return:+ wake", "call@0s/3s P call@0s/3s P call@1h0m0s/3s"},
		{"a result at the timeout is late", hourly, "wake wait:3s return:+", "call@0s/3s timeout@3s=Ft"},
		{"a stuck call holds the next back", hourly, "wake wake hurry wake wait:1s late:+ wake", "call@0s/3s timeout@3s=Ft queued@3s call@4s/2s"},
		{"unless there is room", crowded, "wake wake hurry wake late:- return:+", "call@0s/3s timeout@3s=Ft call@3s/3s P"},
		{"nothing follows the end", hourly, "wake retire return:+ hurry wake", "call@0s/3s dropped@0s"},
		{
			"the window ends on a fresh attempt", window, "wake return:+ hurry wake return:- wait:9s hurry wake wake return:- wake return:-",
			"call@0s/3s P call@0s/3s T call@9s/3s dropped@10s call@10s/3s F",
		},
		{
			"pauses add up, but a limit only halves", crowded, "wake wait:2.9s pause wake wait:2.9s pause wake wait:1s pause wake wake",
			"call@0s/3s dropped@2.9s call@2.9s/3s dropped@5.8s call@5.8s/1.5s dropped@6.8s call@6.8s/750ms timeout@7.55s=Ft",
		},
		{"a freeze excuses silence", hourly, "wake wait:2s freeze:1h wait:900ms return:- wake return:+", "call@0s/3s dropped@2.9s call@2.9s/3s P"},
		{"a pass counts across a freeze", hourly, "wake wait:1s freeze:1s return:+", "call@0s/3s P"},
		{"but not after its context's deadline", hourly, "wake freeze:1h return:+ wake return:+", "call@0s/3s dropped@0s call@0s/3s P"},
		{
			"freezes that keep coming earn more time, but not for ever", hourly,
			"wake wait:1s freeze:2s return:- wake wait:1s freeze:2s return:- wake wait:2s freeze:4s return:- wake wait:4s freeze:8s return:-",
			"call@0s/3s dropped@1s call@1s/3s dropped@2s call@2s/6s dropped@4s call@4s/12s timeout@8s=Ft",
		},
		{"an error across one earns one retry", hourly, "wake freeze:1s return:- wake freeze:1s return:-", "call@0s/3s dropped@0s call@0s/3s F"},
		{"and is the cause if that is silent", hourly, "wake freeze:1s return:! wake wake", "call@0s/3s dropped@0s call@0s/3s timeout@3s=F!"},
		{"liveness ignores a failure from startup", live, "wake started return:- wake return:-", "call@0s/3s dropped@0s call@0s/3s F"},
		{"but takes a pass", live, "wake started return:+", "call@0s/3s P"},
	} {
		l := begin(tc.policy)
		var got []string
		for word := range strings.FieldsSeq(tc.script) {
			got = append(got, strings.Fields(l.act(t, word))...)
		}
		assert.Equal(t, tc.want, strings.Join(got, " "), tc.name)
	}
}

func TestThePauseAfterAFailure(t *testing.T) {
	for _, tc := range []struct {
		interval     time.Duration
		passedBefore bool
		after, want  time.Duration
	}{
		{5 * s, false, 0, 10 * ms}, {5 * s, false, 2 * s, 200 * ms}, {5 * s, false, time.Hour, s},
		{5 * s, true, 0, s}, {5 * s, true, time.Hour, s}, {200 * ms, true, time.Hour, 200 * ms},
		{10 * time.Minute, true, 0, s}, {10 * time.Minute, true, 5 * time.Minute, 30 * s}, {10 * time.Minute, true, time.Hour, 2 * time.Minute},
		{10 * time.Minute, false, time.Hour, 2 * time.Minute},
	} {
		l := begin(track.Policy{Interval: tc.interval})
		if tc.passedBefore {
			l.do(track.Event{Kind: track.Told, Reading: reading('+')})
		}
		l.do(track.Event{Kind: track.Told, Reading: reading('-')})
		l.pass(tc.after)
		l.do(track.Event{Kind: track.Told, Reading: reading('-')})
		assert.Equal(t, tc.want, l.Due(l.now)-l.now.Real, "%+v", tc)
	}
}
