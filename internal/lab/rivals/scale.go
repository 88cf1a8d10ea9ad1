package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/health/health"
)

const (
	manyChecks = 10_000
	window     = 10 * time.Second
)

// A scheduler runs each checker once a second.
type scheduler func(checkers []health.Checker)

func withRegistry(checkers []health.Checker) {
	reg := newRegistry()
	for i, c := range checkers {
		must(reg.Register(health.Check{Name: checkName(i), Checker: c, Interval: time.Second}))
	}
	reg.Start()
}

// withGoroutines is the obvious way. It keeps no result and takes no lock.
func withGoroutines(checkers []health.Checker) {
	for i, c := range checkers {
		go func() {
			time.Sleep(time.Second * time.Duration(i) / time.Duration(len(checkers)))
			for range time.Tick(time.Second) {
				ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
				_ = c.Check(ctx)
				cancel()
			}
		}()
	}
}

// A stopwatch is a checker that notes the longest time between two of its calls.
type stopwatch struct{ last, longest atomic.Int64 }

var epoch = time.Now()

func (s *stopwatch) Check(context.Context) error {
	now := int64(time.Since(epoch))
	s.longest.Store(max(s.longest.Load(), now-s.last.Swap(now)))
	return nil
}

func liveBytes() uint64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return m.HeapAlloc + m.StackInuse
}

// steadyState returns "cores bytes longestGap".
func steadyState(start scheduler) string {
	watches, checkers := make([]stopwatch, manyChecks), make([]health.Checker, manyChecks)
	for i := range checkers {
		checkers[i] = &watches[i]
	}
	before := liveBytes()
	start(checkers)
	time.Sleep(15 * time.Second) // for jitter to spread the first attempts
	for i := range watches {
		watches[i].longest.Store(0)
	}
	cpu := cpuTime()
	time.Sleep(window)
	cpu = cpuTime() - cpu
	var longest int64
	for i := range watches {
		longest = max(longest, watches[i].longest.Load(), int64(time.Since(epoch))-watches[i].last.Load())
	}
	return fmt.Sprint(cpu.Seconds()/window.Seconds(), liveBytes()-before, longest)
}

// bulk returns "registering flipping", in nanoseconds: the best of five.
func bulk(n int) string {
	var register, flip []time.Duration
	for range 5 {
		var down atomic.Bool
		checker := health.CheckerFunc(func(context.Context) error {
			if down.Load() {
				return errDown
			}
			return nil
		})
		reg := newRegistry()
		runtime.GC()
		start := time.Now()
		for i := range n {
			must(reg.Register(health.Check{Name: checkName(i), Checker: checker, Interval: time.Hour, RetryInterval: time.Hour}))
		}
		register = append(register, time.Since(start))

		reg.Start()
		must(reg.WaitReady(context.Background()))
		down.Store(true)
		runtime.GC()
		start = time.Now()
		must(reg.Refresh(context.Background()))
		flip = append(flip, time.Since(start))
		reg.Close()
	}
	return fmt.Sprint(int64(slices.Min(register)), int64(slices.Min(flip)))
}

func scaleTable() func() {
	ours := newCell("steady", func() string { return steadyState(withRegistry) })
	theirs := newCell("steady goroutines", func() string { return steadyState(withGoroutines) })
	small := newCell("bulk small", func() string { return bulk(10_000) })
	large := newCell("bulk large", func() string { return bulk(100_000) })
	numbers := func(c cell) (values []float64) {
		out, err := c(2 * time.Minute)
		must(err)
		for field := range strings.FieldsSeq(out) {
			value, err := strconv.ParseFloat(field, 64)
			must(err)
			values = append(values, value)
		}
		return values
	}
	compare := func(title, format string, scale, a, b float64) {
		row(title, fmt.Sprintf(format, a*scale), fmt.Sprintf(format, b*scale), fmt.Sprintf("%.2f", a/b))
	}
	return func() {
		a, b := numbers(ours), numbers(theirs)
		header("10,000 checks, each once a second.", "", us, "a goroutine for each", "ratio")
		compare("CPU", "%.1f%% of a core", 100, a[0], b[0])
		compare("Live heap and stacks", "%.1f MiB", 1.0/(1<<20), a[1], b[1])
		compare("Longest time between two attempts", "%.0f ms", 1e-6, a[2], b[2])

		a, b = numbers(large), numbers(small)
		header("Bulk changes.", "", "100,000 checks", "10,000 checks", "ratio")
		compare("Registering, one at a time", "%.0f ms", 1e-6, a[0], b[0])
		compare("Turning all from Pass to Fail", "%.0f ms", 1e-6, a[1], b[1])
	}
}
