package health_test

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func TestAShutdownExcusesLivenessForFiveMinutes(t *testing.T) {
	type step = func(*health.Registry)
	var (
		drain   = (*health.Registry).Drain
		closeIt = (*health.Registry).Close
		pause   = (*health.Registry).Pause
		start   = (*health.Registry).Start
	)
	for name, steps := range map[string]struct{ before, begin, later step }{
		"Drain, and Drain again": {start, drain, drain},
		"Drain, and then Close":  {start, drain, closeIt},
		"Drain, and then Pause":  {start, drain, pause},
		"Drain in a pause":       {pause, drain, start},
		"Close, and then Drain":  {start, closeIt, drain},
		"Close in a pause":       {pause, closeIt, closeIt},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, health.Config{}, health.Check{Name: "db", Checker: passing()})
				steps.before(r.Registry)
				elapse(time.Hour)
				steps.begin(r.Registry)
				elapse(4 * time.Minute)
				steps.later(r.Registry)
				elapse(59 * time.Second)
				require.True(t, r.IsLive())

				elapse(2 * time.Second)
				assert.Contains(t, r.body("/livez"), "[-]life cycle failed: the shutdown is overdue")
				assert.Equal(t, 503, r.code("/livez"))
				assert.False(t, r.IsLive())
				assert.ErrorContains(t, r.Err(health.Liveness), "the shutdown is overdue")
				assert.Len(t, r.log.with("ERROR health: the shutdown is overdue"), 1)
			})
		})
	}
}

func TestWatchersHearOfAnOverdueShutdownThoughNobodyProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t)
		r.Drain()
		events := r.Watch(t.Context())
		require.True(t, (<-events).Live)
		began := time.Now()
		assert.False(t, (<-events).Live)
		assert.Equal(t, 5*time.Minute, time.Since(began).Round(time.Second))
	})
}

func TestALongShutdownSaysHowLongItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := started(t)
		r.Drain()
		r.DrainWithin(time.Hour)
		r.DrainWithin(-time.Hour)
		r.Close()
		elapse(64 * time.Minute)
		require.True(t, r.IsLive())
		elapse(2 * time.Minute)
		require.False(t, r.IsLive())
		r.DrainWithin(24 * time.Hour)
		assert.False(t, r.IsLive(), "it is too late to ask for more")

		endless := started(t)
		endless.DrainWithin(math.MaxInt64)
		elapse(1000 * time.Hour)
		assert.True(t, endless.IsLive())
	})
}
