package counted_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/counted"
	"github.com/health/health/internal/wakeup"
)

const ms = time.Millisecond

var epoch = time.Unix(0, 0)

func TestAGapIsWhatAReadingIsLateBy(t *testing.T) {
	for name, tc := range map[string]struct{ due, limit, at, frozen time.Duration }{
		"nothing is due":          {wakeup.Never, 0, time.Hour, 0},
		"on time":                 {time.Second, 0, time.Second, 0},
		"ordinary scheduling":     {time.Second, 0, 1049 * ms, 0},
		"late":                    {time.Second, 0, 3 * time.Second, 2 * time.Second},
		"a limit is running out":  {time.Hour, 200 * ms, time.Second, 990 * ms},
		"due since before a read": {-time.Hour, 0, time.Second, time.Second},
	} {
		c := counted.New(epoch)
		c.Replace(0, tc.limit)
		assert.Equal(t, tc.frozen, c.Read(epoch.Add(tc.at), tc.due), name)
		assert.Equal(t, tc.at-tc.frozen, c.Now().Counted, name)
	}
}

func TestOnePulseServesTheShortestLimit(t *testing.T) {
	c := counted.New(epoch)
	for range 100_000 {
		c.Replace(0, time.Minute)
	}
	c.Replace(0, time.Second)
	assert.InDelta(t, 37*ms, c.Pulse(), float64(13*ms), "between a fortieth and a twentieth")
	c.Replace(time.Second, wakeup.Never)
	assert.InDelta(t, 2250*ms, c.Pulse(), float64(750*ms))
	for range 100_000 {
		c.Replace(time.Minute, 0)
	}
	assert.Equal(t, wakeup.Never, c.Pulse())
}

func TestAnEarlierInstantIsNeverPlacedTooEarlyNorMuchTooLate(t *testing.T) {
	rng, c := rand.New(rand.NewPCG(1, 1)), counted.New(epoch)
	assert.Equal(t, -time.Hour, c.At(epoch.Add(-time.Hour)))
	var past []counted.Moment
	for gaps := range 20_000 {
		for _, paused := range []bool{true, false} {
			for range 2 {
				c.Read(c.Now().Wall.Add(time.Duration(rng.Int64N(int64(time.Second)))), wakeup.Never)
				past = append(past, c.Now())
			}
			c.SetPaused(paused)
		}
		then := past[rng.IntN(len(past))]
		late, since := c.At(then.Wall)-then.Counted, c.Now().Counted-then.Counted
		require.True(t, late == 0 || gaps > 500 && late > 0 && late < since/20, "after %d gaps: late by %v of %v", gaps, late, since)
	}
}
