package kvstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestThePauseBetweenRounds(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	for name, tc := range map[string]struct {
		round      round
		last, want time.Duration
	}{
		"the first failure":          {round{}, 0, 50 * ms},
		"another":                    {round{}, 400 * ms, 800 * ms},
		"many":                       {round{}, 2 * s, 2 * s},
		"after a watch that lasted":  {round{watched: time.Minute}, 2 * s, 50 * ms},
		"a slow Load":                {round{wasted: 2 * s}, 0, 4 * s},
		"a slow Load again":          {round{wasted: 2 * s}, 4 * s, 8 * s},
		"a slow Apply is no success": {round{watched: 3 * s, wasted: 3 * s}, 6 * s, 12 * s},
		"a very slow Load":           {round{wasted: time.Hour}, 0, 30 * s},
	} {
		assert.Equal(t, tc.want, tc.round.pauseAfter(tc.last), name)
	}
}
