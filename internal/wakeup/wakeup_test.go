package wakeup_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/wakeup"
)

func TestFirstIsAlwaysTheEarliest(t *testing.T) {
	rng, q := rand.New(rand.NewPCG(1, 1)), new(wakeup.Queue[int])
	slots, due := make([]wakeup.Slot, 20), map[int]time.Duration{}
	for range 5000 {
		if i := rng.IntN(len(slots)); rng.IntN(2) == 0 {
			due[i] = time.Duration(rng.IntN(100))
			q.Set(&slots[i], i, due[i])
		} else {
			delete(due, i)
			q.Remove(&slots[i])
		}
		first, at, ok := q.First()
		require.Equal(t, len(due) > 0, ok)
		if ok {
			require.Equal(t, due[first], at)
			require.Equal(t, slices.Min(slices.Collect(maps.Values(due))), at)
		}
	}
}

func TestJitterShortensByATenthAtMostAndSharesWakeUps(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, pause := range []time.Duration{1, 79, 80, time.Millisecond, time.Second, 7777 * time.Hour} {
		ends := map[time.Duration]bool{}
		for range 2000 {
			now := time.Duration(rng.Int64N(int64(pause)))
			end := wakeup.Jitter(now, pause)
			require.LessOrEqual(t, end-now, pause)
			require.GreaterOrEqual(t, end-now, pause-pause/10)
			ends[end] = true
		}
		assert.Less(t, len(ends), 100, pause)
	}
}

func TestTheLongestPauseDoesNotOverflow(t *testing.T) {
	assert.EqualValues(t, math.MaxInt64, wakeup.After(time.Hour, math.MaxInt64))
	assert.Greater(t, wakeup.Jitter(time.Hour, math.MaxInt64), 100*365*24*time.Hour)
}
