// Package counted tells counted time, which stands still in a pause and while the
// process does not run. Only counted time is evidence: timeouts, grace windows
// and the silence of heartbeats go by it.
//
// A process is not told when it is stopped, throttled or moved. It can only see
// that it woke late. So while a limit is running out, the clock asks to be read
// many times within it, and whatever a reading is late by is a gap. The time up
// to then counts, even if the process lost some of it: so time moves on in a
// process that hardly runs, and a stuck loop fails there too.
//
// The package is pure: the caller supplies the time, and does the locking.
package counted

import (
	"math"
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/health/health/internal/wakeup"
)

const (
	// pulsesPerLimit is how often, at least, the clock is read while a limit runs out.
	pulsesPerLimit = 20
	minPulse       = 10 * time.Millisecond

	// minFreeze is the shortest gap. A reading that is less late is due to ordinary scheduling.
	minFreeze = 50 * time.Millisecond
	maxMarks  = 512
)

// A Moment is a reading of a [Clock].
type Moment struct {
	Wall          time.Time
	Real, Counted time.Duration // since the clock was made
	Paused        bool
}

// A Clock relates real time to counted time.
type Clock struct {
	epoch time.Time
	now   Moment // This is the last reading.
	marks []mark // The oldest is first. From the last one on, all time counts.

	// The pulse needs only the rough size of the shortest limit. So limits[i] counts the limits that
	// have i binary digits, and bit i of scales is set while that count is not zero.
	limits [64]int32
	scales uint64
}

// A mark is the end of a gap.
type mark struct{ real, counted time.Duration }

// New returns a clock that stands at zero at epoch.
func New(epoch time.Time) Clock { return Clock{epoch: epoch, marks: []mark{{}}} }

// Read moves the clock to wall. due is the real time at which the caller meant to
// read it at the latest. It returns the length of the gap that this has shown.
func (c *Clock) Read(wall time.Time, due time.Duration) (frozen time.Duration) {
	last := c.now
	c.now.Wall = wall
	c.now.Real = wall.Sub(c.epoch)
	if last.Paused {
		return 0
	}
	c.now.Counted += c.now.Real - last.Real
	expected := max(min(due, c.pulseAfter(last.Real)), last.Real)
	frozen = c.now.Real - expected
	if frozen < minFreeze {
		return 0
	}
	c.now.Counted -= frozen
	c.mark()
	return frozen
}

// Now returns the last reading.
func (c *Clock) Now() Moment { return c.now }

// SetPaused stops or restarts counted time, as of the last reading.
func (c *Clock) SetPaused(paused bool) {
	if c.now.Paused && !paused {
		c.mark()
	}
	c.now.Paused = paused
}

// mark notes that a gap ends now. To stay bounded, it then forgets the mark that
// matters least for its age.
func (c *Clock) mark() {
	c.marks = append(c.marks, mark{c.now.Real, c.now.Counted})
	if len(c.marks) <= maxMarks {
		return
	}
	least := 1
	harm := math.Inf(1)
	for i := 1; i < len(c.marks)-1; i++ {
		before := c.marks[i-1].counted
		after := c.marks[i+1].counted
		if h := float64(after-before) / float64(c.now.Counted-before+1); h < harm {
			least = i
			harm = h
		}
	}
	c.marks = slices.Delete(c.marks, least, least+1)
}

// At returns the counted time at an earlier instant. After hundreds of gaps it
// may be late by a small part of the time since, but is never early.
func (c *Clock) At(wall time.Time) time.Duration {
	t := wall.Sub(c.epoch)
	next := sort.Search(len(c.marks), func(i int) bool { return c.marks[i].real > t })
	from := c.marks[max(next-1, 0)]
	until := c.now.Counted
	if next < len(c.marks) {
		until = c.marks[next].counted
	}
	return min(from.counted+t-from.real, until)
}

// Replace says that a limit is no longer running out, and that another is. Zero
// and [wakeup.Never] are none.
func (c *Clock) Replace(old, limit time.Duration) {
	from := bits.Len64(uint64(old))
	to := bits.Len64(uint64(limit))
	c.limits[from]--
	if c.limits[from] == 0 {
		c.scales &^= 1 << from
	}
	c.limits[to]++
	c.scales |= 1 << to
}

// Pulse returns the real time by which the clock should be read again. One
// wake-up serves all limits, however many there are.
func (c *Clock) Pulse() time.Duration { return c.pulseAfter(c.now.Real) }

func (c *Clock) pulseAfter(t time.Duration) time.Duration {
	scale := bits.TrailingZeros64(c.scales &^ 1) // Bit 0 counts zeros, which are no limits.
	if scale >= bits.Len64(uint64(wakeup.Never)) {
		return wakeup.Never
	}
	shortest := time.Duration(1) << (scale - 1)
	return wakeup.After(t, max(shortest/pulsesPerLimit, minPulse))
}
