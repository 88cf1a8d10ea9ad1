package merge_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/merge"
)

type thing struct {
	name          string
	born, version int
}

func TestALateReaderArrivesAtTheSameSet(t *testing.T) {
	var (
		merger   merge.Merger[thing]
		batch    merge.Batch[thing]
		lastRead int
	)
	rng, truth, seen := rand.New(rand.NewPCG(1, 1)), map[string]thing{}, map[string]thing{}
	for step := 1; step <= 20_000; step++ {
		if rng.IntN(500) == 0 {
			runtime.GC() // takes the index away
		}
		edit := merger.Edit(&batch, func(th *thing) string { return th.name })
		name := fmt.Sprint(rng.IntN(6))
		th, exists := truth[name]
		if exists && rng.IntN(2) == 0 {
			delete(truth, name)
			edit.Remove(name, th.born <= lastRead)
		} else {
			if !exists {
				th = thing{name: name, born: step}
			}
			th.version = step
			truth[name] = th
			edit.Change(&th)
		}
		if rng.IntN(15) > 0 {
			continue
		}

		named := map[string]bool{}
		for _, name := range batch.Removed {
			require.Contains(t, seen, name)
			delete(seen, name)
			named[name] = true
		}
		for _, th := range batch.Changed {
			seen[th.name], named[th.name] = th, true
		}
		require.Len(t, named, len(batch.Removed)+len(batch.Changed), "each name stands once")
		require.Equal(t, truth, seen)
		batch, lastRead = merge.Batch[thing]{}, step
		merger.Reset()
	}
}
