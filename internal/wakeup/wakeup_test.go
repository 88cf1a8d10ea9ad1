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
	slots, due := make([]wakeup.Slot[int], 20), map[int]time.Duration{}
	for range 5000 {
		if i := rng.IntN(len(slots)); rng.IntN(2) == 0 {
			due[i] = time.Duration(rng.IntN(30))
			slots[i].Value = i
			q.Set(&slots[i], due[i])
		} else {
			delete(due, i)
			q.Set(&slots[i], wakeup.Never)
		}
		first, at := q.First()
		ok := at != wakeup.Never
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
			end := wakeup.Jitter(now, pause, rng.Uint32())
			require.LessOrEqual(t, end-now, pause)
			require.GreaterOrEqual(t, end-now, pause-pause/10)
			ends[end] = true
		}
		assert.Less(t, len(ends), 100, pause)
	}
}

func TestTheLongestPauseDoesNotOverflow(t *testing.T) {
	assert.EqualValues(t, math.MaxInt64, wakeup.After(time.Hour, math.MaxInt64))
	assert.Greater(t, wakeup.Jitter(time.Hour, math.MaxInt64, 7), 100*365*24*time.Hour)
}
