package traffic

import (
	"sync/atomic"
	"unsafe"
)

type outcome uint8

const (
	worked outcome = iota
	failed
	panicked
	hung
	late // it was counted as hung, and then worked

	outcomes
)

// counts are indexed by outcome.
type counts [outcomes]int64

func (c counts) plus(other counts) counts {
	for o := range c {
		c[o] += other[o]
	}
	return c
}

const stripeBits = 6

// counters are spread over stripes, so that processors seldom write to the same cache line.
type counters [1 << stripeBits]struct {
	counts [outcomes]atomic.Int64
	_      [128 - 8*outcomes]byte
}

// add picks the stripe by a hash of where the goroutine's stack is: that is stable, and
// costs less than a random number.
func (c *counters) add(o outcome) {
	const smallestStack, golden = 2048, 0x9e3779b97f4a7c15
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) / smallestStack
	c[stack*golden>>(64-stripeBits)].counts[o].Add(1)
}

// take returns what has been added since the last call.
func (c *counters) take() (sum counts) {
	for i := range c {
		for o := range sum {
			if n := &c[i].counts[o]; n.Load() != 0 {
				sum[o] += n.Swap(0)
			}
		}
	}
	return sum
}
