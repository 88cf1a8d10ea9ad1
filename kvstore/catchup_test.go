package kvstore

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/metadata"
)

func TestWhatAnAttemptDoesNext(t *testing.T) {
	now, failure := time.Unix(1000, 0), errors.New("failure")
	type scene struct {
		*catchUp
		*feedState
		ended *error
	}
	var (
		reached   = func(x scene) { x.cache.applied, x.cache.audited = 9, 9 }
		unaudited = func(x scene) { x.cache.audited = 5 }
		late      = func(x scene) { x.compareFrom = now.Add(-time.Millisecond) }
		compared  = func(x scene) { x.compared = x.cache }
		oldServer = func(x scene) { x.mayAsk = false }
		proxy     = func(x scene) { x.askFrom = now.Add(time.Second) }
		owesNews  = func(x scene) { x.silentSince = now.Add(-time.Second) }
		busy      = func(x scene) { x.busySince = now }
		wrong     = func(x scene) { x.cache.wrong = true }
		inDoubt   = func(x scene) { x.compareErr = failure }
		timeIsUp  = func(x scene) { *x.ended = context.DeadlineExceeded }
	)
	for name, tc := range map[string]struct {
		given []func(scene)
		want  move
	}{
		"the fence is reached":                  {[]func(scene){reached}, pass},
		"even at the last moment":               {[]func(scene){reached, timeIsUp}, pass},
		"by a comparison":                       {[]func(scene){func(x scene) { x.cache.unchanged = 9 }}, pass},
		"but deletes may be lost":               {[]func(scene){reached, unaudited}, audit},
		"one audit is enough for a busy prefix": {[]func(scene){reached, unaudited, func(x scene) { x.audited = true }}, pass},
		"but the cache must be loaded again":    {[]func(scene){reached, wrong}, wait},
		"behind":                                {nil, askForProgress},
		"but it has just asked":                 {[]func(scene){func(x scene) { x.requestDue = false }}, wait},
		"but Apply is at work":                  {[]func(scene){busy, late, owesNews}, wait},
		"but it is not loaded":                  {[]func(scene){func(x scene) { x.cache = cacheState{} }}, wait},
		"but the watch is not open":             {[]func(scene){func(x scene) { x.stream = nil }}, wait},
		"no answer has come":                    {[]func(scene){late}, compare},
		"a proxy gives none":                    {[]func(scene){proxy}, compare},
		"an old server is never asked":          {[]func(scene){oldServer}, compare},
		"not even after a comparison":           {[]func(scene){oldServer, compared}, wait},
		"a proxy then is":                       {[]func(scene){proxy, compared}, askForProgress},
		"the watch owes what was found":         {[]func(scene){late, compared, owesNews}, abandonWatch},
		"a second watch gets more time":         {[]func(scene){late, compared, owesNews, func(x scene) { x.stalls = 1 }}, askForProgress},
		"time is up":                            {[]func(scene){timeIsUp}, giveUp},
		"and the comparison gave no answer":     {[]func(scene){timeIsUp, inDoubt}, giveNoVerdict},
		"even after a silent watch":             {[]func(scene){timeIsUp, inDoubt, func(x scene) { x.problem = errSilence }}, giveNoVerdict},
		"but not after a broken one":            {[]func(scene){timeIsUp, inDoubt, func(x scene) { x.problem = failure }}, giveUp},
		"nor while Apply is stuck":              {[]func(scene){timeIsUp, inDoubt, busy}, giveUp},
		"nor if events came, and too few":       {[]func(scene){timeIsUp, inDoubt, func(x scene) { x.cache.applied++ }}, giveUp},
		"nor if the attempt was cancelled":      {[]func(scene){inDoubt, func(x scene) { *x.ended = context.Canceled }}, giveUp},
	} {
		behind := cacheState{loaded: 5, applied: 5, audited: 5}
		x := scene{
			&catchUp{fence: 9, mayAsk: true, compareFrom: now.Add(time.Second), first: behind, requestDue: true},
			&feedState{running: true, cache: behind, endWatch: func(error) {}, stream: metadata.MD{}}, new(error),
		}
		for _, change := range tc.given {
			change(x)
		}
		assert.Equal(t, tc.want, x.next(*x.feedState, *x.ended, now), name)
	}
}
