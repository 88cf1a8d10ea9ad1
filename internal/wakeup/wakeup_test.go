package wakeup_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/wakeup"
)

var epoch = time.Unix(1_000_000, 0)

func TestFirstIsAlwaysTheEarliest(t *testing.T) {
	rng, q := rand.New(rand.NewPCG(1, 1)), wakeup.NewQueue[int](epoch)
	slots, due := make([]wakeup.Slot, 20), map[int]time.Time{}
	for range 5000 {
		if i := rng.IntN(len(slots)); rng.IntN(2) == 0 {
			due[i] = epoch.Add(time.Duration(rng.IntN(100)))
			q.Set(&slots[i], i, due[i])
		} else {
			delete(due, i)
			q.Remove(&slots[i])
		}
		first, at, ok := q.First()
		require.Equal(t, len(due) > 0, ok)
		if ok {
			require.Equal(t, due[first], at)
			require.Equal(t, slices.MinFunc(slices.Collect(maps.Values(due)), time.Time.Compare), at)
		}
	}
}

func TestJitterShortensByATenthAtMostAndSharesWakeUps(t *testing.T) {
	rng, q := rand.New(rand.NewPCG(1, 2)), wakeup.NewQueue[int](epoch)
	for _, pause := range []time.Duration{1, 79, 80, time.Millisecond, time.Second, 7777 * time.Hour} {
		ends := map[time.Time]bool{}
		for range 2000 {
			now := epoch.Add(time.Duration(rng.Int64N(int64(pause))))
			end := q.Jitter(now, pause)
			require.LessOrEqual(t, end.Sub(now), pause)
			require.GreaterOrEqual(t, end.Sub(now), pause-pause/10)
			ends[end] = true
		}
		assert.Less(t, len(ends), 100, pause)
	}
}
