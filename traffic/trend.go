package traffic

import (
	"math"
	"time"

	"github.com/health/health/internal/compare"
)

// This file tells whether a new replica is getting quicker. One that gets few requests warms up by
// a few hundredths a minute, which is too little for the buckets of a summary to show.

// moments are the sums from which the mean and the spread of some times follow. They go by the
// times' logarithms, so that a few outliers do not move them.
type moments struct{ n, sum, squares float64 }

func (m *moments) note(d time.Duration) {
	x := math.Log(float64(max(d, time.Microsecond)))
	m.add(moments{1, x, x * x})
}

func (m *moments) add(other moments) {
	m.n += other.n
	m.sum += other.sum
	m.squares += other.squares
}

func (m moments) mean() float64 { return m.sum / m.n }

// varianceOfMean is the square of the mean's standard error.
func (m moments) varianceOfMean() float64 { return max(m.squares/m.n-m.mean()*m.mean(), 0) / m.n }

// trendSpan is how far back the trend goes.
const trendSpan = 90 * time.Second

// A trend holds the times of a replica's recent samples, oldest first.
type trend []datedMoments

type datedMoments struct {
	moments
	at time.Time
}

func (t *trend) add(m moments, now time.Time) {
	for len(*t) > 0 && now.Sub((*t)[0].at) > trendSpan {
		*t = (*t)[1:]
	}
	if m.n > 0 {
		*t = append(*t, datedMoments{m, now})
	}
}

// isImproving reports whether the later half of the samples is quicker than the earlier one: by a
// hundredth at least, and by three standard errors.
func (t trend) isImproving() bool {
	var earlier, later moments
	for i, sample := range t {
		if i < len(t)/2 {
			earlier.add(sample.moments)
		} else {
			later.add(sample.moments)
		}
	}
	if min(earlier.n, later.n) < compare.Enough {
		return false
	}
	gain := earlier.mean() - later.mean()
	return gain >= 0.01 && gain >= 3*math.Sqrt(earlier.varianceOfMean()+later.varianceOfMean())
}
