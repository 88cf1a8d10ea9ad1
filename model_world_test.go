package health_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

// This file does random things to a registry and to what it checks, and writes
// down what was done. model_test.go holds the promises against that record.

const (
	modelInterval = time.Second
	modelTimeout  = 2 * time.Second
	modelSilence  = 3 * time.Second
	modelTick     = 250 * time.Millisecond

	// freezeSlack is how much of a freeze may count: a twentieth of the longest limit.
	freezeSlack = 400 * time.Millisecond
)

// A behaviour is what a dependency does.
type behaviour int

const (
	works behaviour = iota
	warns
	isExcused
	fails
	failsForGood
	hangs
)

func (b behaviour) err() error {
	return []error{nil, health.Degraded(errDown), health.Excused(errDown), errDown, health.NoGrace(errDown), errDown}[b]
}

func (b behaviour) bad() bool { return b >= fails }

// A span is an amount of running time. Since a freeze is seen only roughly, it has two bounds.
type span struct{ least, most time.Duration }

func (s *span) add(least, most time.Duration) { s.least, s.most = s.least+least, s.most+most }

type loop struct {
	*health.Heartbeat
	aborted, forgiven bool
	silence           span
}

// A subject is one registered check, and what has been done to it.
type subject struct {
	health.Check // as in force
	written      health.Check
	gate         *health.Gate // or
	loop         *loop        // or neither, for a dependency
	wrapped      bool

	does      behaviour
	steady    span // since it began to do so, and anything else that may change the verdict
	trouble   span // since it first misbehaved, after it was last seen to be well
	troubled  bool
	fatal     bool          // it has failed for good in that time
	grace     time.Duration // the least in that time
	judged    span          // since liveness began to be judged, or it was switched on
	calls     []context.Context
	last      health.Result // as last seen
	owesSince uint64        // attempts, when it last had to start again
	hasPassed bool          // since then
	idleSince uint64        // attempts, when it was last switched on
	fresh     bool          // it has had none since
}

type world struct {
	*rig
	rng   *rand.Rand
	story []string

	// Checkers and hooks run beside the test, which holds this except while it waits.
	mu                                                    sync.Mutex
	subjects                                              map[string]*subject
	loops                                                 [2]*loop
	layer                                                 vars
	begun, started, paused, maintenance, draining, closed bool
	leftAt                                                time.Time     // of the first Drain or Close
	thawed                                                chan struct{} // closed, except in a freeze
	begins, ends                                          int           // that the hook has heard of
	results                                               map[string]uint64
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 2)), subjects: map[string]*subject{}, thawed: make(chan struct{}), results: map[string]uint64{}}
	close(w.thawed)
	for i := range w.loops {
		w.loops[i] = &loop{Heartbeat: health.NewHeartbeat(modelSilence)}
		w.loops[i].Beat()
	}
	var cfg health.Config
	if seed%3 > 0 {
		cfg.Hook = w.hook(time.Duration(seed%3-1) * 50 * time.Millisecond)
	}
	w.rig = newRig(t, cfg)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d:\n%s", seed, strings.Join(w.story, "\n"))
		}
	})
	return w
}

func (w *world) with(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// outside lets everything else run.
func (w *world) outside(wait func()) {
	w.mu.Unlock()
	defer w.mu.Lock()
	wait()
	synctest.Wait()
}

func (w *world) hook(takes time.Duration) health.Hook {
	return func(ctx context.Context, _ health.Attempt) (context.Context, func(health.Attempt)) {
		w.with(func() { w.begins++ })
		time.Sleep(takes)
		return ctx, func(a health.Attempt) {
			w.with(func() {
				if w.ends++; !a.Dropped {
					w.results[a.Name]++
				}
			})
		}
	}
}

// runs reports whether the manual says that a check is given attempts.
func (w *world) runs(s *subject) bool {
	finished := s.Probes == health.Startup && s.hasPassed
	return w.begun && !w.paused && !w.closed && w.subjects[s.Name] == s && s.Mode != health.Off && !finished
}

// dependency answers after a little while, with what was so when it was asked.
func (w *world) dependency(s *subject) health.CheckerFunc {
	return func(ctx context.Context) error {
		var does behaviour
		w.with(func() {
			assert.True(w.t, w.runs(s), "no call begins while %s is not to run", s.Name)
			does, s.calls = s.does, append(s.calls, ctx)
		})
		if _ = takes(20 * time.Millisecond).Check(ctx); does == hangs {
			<-ctx.Done()
		}
		var thawed chan struct{}
		w.with(func() { thawed = w.thawed })
		<-thawed
		if does == hangs {
			return nil // too late to be believed
		}
		return does.err()
	}
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func (w *world) register(name string) string {
	s := &subject{Check: health.Check{
		Name: name, Probes: health.Probe(1 + w.rng.IntN(7)), Mode: pick(w.rng, 0, 0, 0, 0, health.Observe, health.Off),
		Grace: pick[time.Duration](w.rng, 0, 2, 3, 7) * time.Second, SuccessThreshold: 1 + w.rng.IntN(3),
		Interval: modelInterval, Timeout: modelTimeout,
	}}
	switch w.rng.IntN(6) {
	case 0:
		s.gate = new(health.Gate)
		s.Checker = s.gate
	case 1, 2:
		s.loop, s.Probes = pick(w.rng, w.loops[:]...), pick(w.rng, health.Liveness, health.Readiness, health.Liveness|health.Readiness)
		if s.Checker, s.wrapped = s.loop.Heartbeat, w.rng.IntN(2) == 0; s.wrapped {
			s.Checker = health.CheckerFunc(s.loop.Check)
		}
	default:
		s.Checker = w.dependency(s)
	}
	s.GroupOnly = s.Probes == health.Readiness && w.rng.IntN(2) == 0
	s.written = s.Check
	w.behave(s)
	err := w.Register(s.Check)
	require.Equal(w.t, w.subjects[name] == nil && !w.closed, err == nil)
	if err != nil {
		return "register " + name + " in vain"
	}
	w.subjects[name], w.results[name] = s, 0
	s.Mode, s.Grace = w.inForce(s)
	s.grace = s.Grace
	return fmt.Sprintf("register %s: %T, loop %p, %v, %v, grace %v, threshold %d, does %d", name, s.Checker, s.loop, s.Probes, s.Mode, s.Grace, s.SuccessThreshold, s.does)
}

func (w *world) behave(s *subject) {
	s.does, s.steady = pick(w.rng, works, works, works, warns, isExcused, fails, fails, failsForGood, hangs, hangs), span{}
	if s.does.bad() && !s.troubled {
		s.troubled, s.trouble, s.grace = true, span{}, s.Grace
	}
	s.fatal = s.fatal || s.does == failsForGood
	if s.gate != nil && s.does == works {
		s.gate.Open()
	} else if s.gate != nil {
		s.gate.Shut(s.does.err())
	}
}

func (w *world) inForce(s *subject) (health.Mode, time.Duration) {
	stem, mode := "HEALTH_"+strings.ToUpper(s.Name), s.written.Mode
	for m := range health.Off + 1 {
		if w.layer[stem+"_MODE"] == m.String() {
			mode = m
		}
	}
	grace, err := time.ParseDuration(cmp.Or(w.layer[stem+"_GRACE"], s.written.Grace.String()))
	require.NoError(w.t, err)
	return mode, grace
}

func (w *world) override() string {
	layer := maps.Clone(w.layer)
	if layer == nil || w.rng.IntN(4) == 0 {
		layer = vars{}
	}
	stem := "HEALTH_" + pick(w.rng, "A", "B", "C")
	layer[stem+"_MODE"], layer[stem+"_GRACE"] = pick(w.rng, "", "enforce", "observe", "off", "off"), pick(w.rng, "", "", "0s", "1s", "6s")
	layer["HEALTH_MAINTENANCE"] = pick(w.rng, "", "", "", "", "on", "perhaps")
	err := w.Override(layer)
	if require.Equal(w.t, layer["HEALTH_MAINTENANCE"] == "perhaps" || w.closed, err != nil); err != nil {
		return "override in vain"
	}
	w.layer, w.maintenance = layer, layer["HEALTH_MAINTENANCE"] == "on"
	for _, s := range w.subjects {
		was := s.Check
		if s.Mode, s.Grace = w.inForce(s); s.Grace != was.Grace {
			s.steady, s.grace = span{}, min(s.grace, s.Grace)
		}
		if was.Mode == health.Off && s.Mode != health.Off {
			s.steady, s.judged = span{}, span{}
			s.idleSince, s.fresh = s.last.Attempts, w.started && (s.Probes != health.Startup || !s.hasPassed)
		}
	}
	return fmt.Sprint("override ", layer)
}

// pass notes that time has gone by.
func (w *world) pass(least, most time.Duration) {
	if w.paused {
		return
	}
	for _, l := range w.loops {
		l.silence.add(least, most)
	}
	for _, s := range w.subjects {
		if s.judged.add(least, most); w.runs(s) {
			s.steady.add(least, most)
			s.trouble.add(least, most)
		}
	}
}

func (w *world) wait(d time.Duration, judge func()) {
	for ; d > 0; d -= modelTick {
		w.pass(min(d, modelTick), min(d, modelTick))
		w.outside(func() { time.Sleep(min(d, modelTick)) })
		judge()
	}
}

func (w *world) freeze(d time.Duration) {
	most := freezeSlack
	if !slices.ContainsFunc(w.all(), func(s *subject) bool { return s.loop != nil && w.runs(s) && s.last.Attempts > 0 }) {
		// Nothing was due, so it cannot be seen; but then no attempt or window was open.
		for _, l := range w.loops {
			l.silence.add(0, d)
		}
		for _, s := range w.subjects {
			s.judged.add(0, d)
		}
	}
	w.pass(0, most)
	thawed := make(chan struct{})
	w.thawed = thawed
	w.outside(func() { w.Freeze(d, func() { close(thawed) }) })
}

func (w *world) setPaused(paused bool) {
	if paused {
		w.Pause()
	} else {
		w.Resume()
	}
	for _, s := range w.subjects {
		if w.paused && !paused && !w.closed && s.Probes&health.Startup != 0 {
			s.owesSince, s.hasPassed, s.steady = s.last.Attempts, false, span{}
		}
	}
	w.paused = paused
}

func (w *world) all() []*subject {
	return slices.SortedFunc(maps.Values(w.subjects), func(a, b *subject) int { return cmp.Compare(a.Name, b.Name) })
}

// step does one random thing. judge is called whenever all has come to rest.
func (w *world) step(judge func()) {
	tell := func(what ...any) { // any: for Sprint
		w.story = append(w.story, time.Now().Format("04:05.000 ")+fmt.Sprint(what...))
	}
	name, l := pick(w.rng, "a", "b", "c"), pick(w.rng, w.loops[:]...)
	switch s, n := w.subjects[name], w.rng.IntN(400); {
	case n < 45:
		tell(w.register(name))
	case n < 53:
		tell("unregister ", name)
		require.Equal(w.t, s != nil, w.Unregister(name))
		delete(w.subjects, name)
		w.wait(60*time.Millisecond, judge) // for the hook to hear the last of it
	case n < 100 && s != nil && s.loop == nil:
		w.behave(s)
		tell(name, " does ", s.does)
	case n < 140:
		tell(fmt.Sprintf("beat %p", l))
		l.Beat()
		l.silence = span{}
	case n < 142:
		tell(fmt.Sprintf("abort %p", l))
		l.Abort(nil)
		l.aborted, l.forgiven = true, l.forgiven || !l.aborted && w.draining
	case n < 170:
		tell(w.override())
	case n < 185:
		tell("refresh")
		go func() { _ = w.Refresh(w.t.Context()) }()
	case n < 215:
		tell("start")
		w.Start()
		w.begun = w.begun || !w.closed
	case n < 245:
		tell("paused: ", n < 223)
		w.setPaused(n < 223)
	case n < 255:
		between := pick(w.rng, 30*time.Millisecond, 700*time.Millisecond, 1900*time.Millisecond)
		tell("short pauses, every ", between)
		for range pick(w.rng, 2, 8, 30) {
			w.setPaused(true)
			w.wait(modelTick, judge)
			w.setPaused(false)
			w.wait(between, judge)
		}
	case n < 285:
		d := pick(w.rng, 200*time.Millisecond, 2*time.Second, time.Minute)
		tell("freeze for ", d)
		w.freeze(d)
	case n < 287:
		tell("drain")
		w.wait(time.Millisecond, judge) // an Abort at the same instant comes neither before nor after
		w.Drain()
		w.draining, w.leftAt = true, cmp.Or(w.leftAt, time.Now())
	case n < 288:
		tell("close")
		w.Close()
		w.closed, w.leftAt = true, cmp.Or(w.leftAt, time.Now())
	default:
		d := pick(w.rng, 10*time.Millisecond, time.Second, 2*time.Second, 5*time.Second, 15*time.Second)
		tell("wait ", d)
		w.wait(d, judge)
	}
	w.outside(func() {})
	judge()
}
