package compare

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"
)

// This file holds what is compared: the outcomes of a stretch of time, route by route.

// A Summary crosses the network between replicas, so its fields keep their meaning.
type Summary struct {
	Routes []Route `json:"routes,omitempty"`
}

// A Route holds the outcomes of one kind of request.
type Route struct {
	Name string `json:"name"`

	// Guessed says that the name is only the shape of a path, such as "GET /orders/*", since no
	// router has named it.
	Guessed bool `json:"guessed,omitempty"`

	// Times counts the requests that have been answered well, or are still waiting, in each [Bucket].
	Times   []int64 `json:"times,omitempty"`
	Waiting int64   `json:"waiting,omitempty"` // This many of those are still waiting.

	Untimed int64 `json:"untimed,omitempty"` // These have worked, in an unknown time.
	Failed  int64 `json:"failed,omitempty"`
	GaveUp  int64 `json:"gaveUp,omitempty"`  // Their clients left before any answer.
	Refused int64 `json:"refused,omitempty"` // They were turned down as the client's fault.

	// These are the commonest codes of the failures and of the refusals, such as "500".
	FailedWith  string `json:"failedWith,omitempty"`
	RefusedWith string `json:"refusedWith,omitempty"`
}

const (
	// The first bucket holds all times below firstBucketEnd. Each later one is a fourth of a doubling
	// wide, and the last has no end.
	firstBucketEnd     = 4 * time.Millisecond
	bucketsPerDoubling = 4
	buckets            = 66

	// MaxRoutes is the most that a summary holds.
	MaxRoutes = 32

	// MaxName is the most bytes of a route's name or a code.
	MaxName = 100

	// Other is the name of all the routes for which there was no room.
	Other = "(other routes)"
)

// Bucket returns the index in Times for a duration.
func Bucket(d time.Duration) int {
	if d < firstBucketEnd {
		return 0
	}
	return min(1+int(bucketsPerDoubling*math.Log2(float64(d)/float64(firstBucketEnd))), buckets-1)
}

// bucketEnd returns the time at which a bucket ends, and the next one begins.
func bucketEnd(bucket int) time.Duration {
	return time.Duration(float64(firstBucketEnd) * math.Exp2(float64(bucket)/bucketsPerDoubling))
}

// AddTimes counts n requests in a bucket.
func (r *Route) AddTimes(bucket int, n int64) {
	for len(r.Times) <= bucket {
		r.Times = append(r.Times, 0)
	}
	r.Times[bucket] += n
}

// Add adds the outcomes of another route.
func (r *Route) Add(other Route) {
	for bucket, n := range other.Times {
		r.AddTimes(bucket, n)
	}
	if other.Failed > r.Failed {
		r.FailedWith = other.FailedWith
	}
	if other.Refused > r.Refused {
		r.RefusedWith = other.RefusedWith
	}
	r.Waiting += other.Waiting
	r.Untimed += other.Untimed
	r.Failed += other.Failed
	r.GaveUp += other.GaveUp
	r.Refused += other.Refused
}

// Count returns the number of requests, without the refused ones.
func (r *Route) Count() int64 { return r.timed() + r.Untimed + r.Failed + r.GaveUp }

// Unserved counts the requests that have failed, were given up, or are still waiting.
func (r *Route) Unserved() int64 { return r.Failed + r.GaveUp + r.Waiting }

func (r *Route) timed() int64 { return r.AtLeast(0) }

// AtLeast counts the requests that are sure to have taken that long.
func (r *Route) AtLeast(d time.Duration) (n int64) {
	first := 0
	if d > 0 {
		first = Bucket(d-1) + 1
	}
	for _, count := range r.Times[min(first, len(r.Times)):] {
		n += count
	}
	return n
}

// usualTime returns the time within which four fifths of the requests were answered. It reports
// false if there are too few to tell, or if more than a fifth of the clients gave up.
func (r *Route) usualTime() (time.Duration, bool) {
	const fewest = 5
	wanted := (4*(r.timed()+r.GaveUp) + 4) / 5
	var seen int64
	for bucket, count := range r.Times {
		if seen += count; seen >= wanted {
			return bucketEnd(bucket), r.timed() >= fewest
		}
	}
	return 0, false
}

// Total returns the outcomes of all routes together.
func (s Summary) Total() (total Route) {
	for _, r := range s.Routes {
		total.Add(r)
	}
	return total
}

// WithoutFailures returns the same outcomes, less the requests that have failed.
func (s Summary) WithoutFailures() Summary {
	s.Routes = slices.Clone(s.Routes)
	for i := range s.Routes {
		s.Routes[i].Failed = 0
	}
	return s
}

// Count returns the number of requests, without the refused ones.
func (s Summary) Count() (n int64) {
	for i := range s.Routes {
		n += s.Routes[i].Count()
	}
	return n
}

// Merge returns the outcomes of all the summaries together.
func Merge(summaries ...Summary) Summary {
	var b Builder
	for _, s := range summaries {
		for _, r := range s.Routes {
			b.Route(r.Name, r.Guessed).Add(r)
		}
	}
	return b.Summary()
}

// A Builder collects routes. The zero value works.
type Builder struct{ routes map[routeKey]*Route }

type routeKey struct {
	name    string
	guessed bool
}

// Route returns the route of that name, for the caller to add to.
func (b *Builder) Route(name string, guessed bool) *Route {
	key := routeKey{name, guessed}
	r := b.routes[key]
	if r == nil {
		if b.routes == nil {
			b.routes = map[routeKey]*Route{}
		}
		r = &Route{Name: name, Guessed: guessed}
		b.routes[key] = r
	}
	return r
}

// Summary returns the routes, the busiest first. A path with a name in it, such as /users/ada, has
// a shape of its own for each name. So shapes that are rare or too many are folded together.
func (b *Builder) Summary() Summary {
	const rare = 3
	var folded Builder
	for i, r := range b.sorted() {
		name := r.Name
		if r.Guessed && (r.Count()+r.Refused < rare || i >= MaxRoutes*3/4) {
			name = Coarser(name)
		}
		folded.Route(name, r.Guessed).Add(r)
	}
	routes := folded.sorted()
	if len(routes) > MaxRoutes {
		rest := Summary{routes[MaxRoutes-1:]}.Total()
		rest.Name = Other
		routes = append(routes[:MaxRoutes-1], rest)
	}
	return Summary{routes}
}

func (b *Builder) sorted() []Route {
	routes := make([]Route, 0, len(b.routes))
	for _, r := range b.routes {
		routes = append(routes, *r)
	}
	slices.SortFunc(routes, func(x, y Route) int {
		return cmp.Or(cmp.Compare(y.Count()+y.Refused, x.Count()+x.Refused), cmp.Compare(x.Name, y.Name))
	})
	return routes
}

// Coarser returns a shape with a star for its last part, unless that is also its first.
func Coarser(shape string) string {
	for end := len(shape); ; {
		slash := strings.LastIndexByte(shape[:end], '/')
		if slash <= strings.IndexByte(shape, '/') {
			return shape
		}
		if shape[slash+1:end] != "*" {
			return shape[:slash+1] + "*" + shape[end:]
		}
		end = slash
	}
}

// IsWellFormed reports whether a summary from a peer is safe to compute with.
func (s Summary) IsWellFormed() bool {
	if len(s.Routes) > MaxRoutes {
		return false
	}
	const longestText = 3 * MaxName // JSON turns each byte that is no UTF-8 into three.
	isAbsurd := func(n int64) bool { return n < 0 || n > 1<<40 }
	return !slices.ContainsFunc(s.Routes, func(r Route) bool {
		return len(r.Times) > buckets || max(len(r.Name), len(r.FailedWith), len(r.RefusedWith)) > longestText ||
			slices.ContainsFunc(r.Times, isAbsurd) ||
			slices.ContainsFunc([]int64{r.Waiting, r.Untimed, r.Failed, r.GaveUp, r.Refused}, isAbsurd)
	})
}

// counterpart returns all the outcomes in s that may be of the same work as a route's. Two routes may
// share some, so it tells only whether work is served. To compare outcomes, use [strata].
func (s Summary) counterpart(r *Route) (same Route) {
	for _, other := range s.Routes {
		if other.Name == r.Name || other.Guessed != r.Guessed && mayMatch(other.Name, r.Name) {
			same.Add(other)
		}
	}
	return same
}

// mayMatch reports whether one path could have both names. Each is a method and a path, in which
// a wild part stands for any part.
func mayMatch(a, b string) bool {
	for depth := 0; ; depth++ {
		partA, restA, moreA := strings.Cut(a, "/")
		partB, restB, moreB := strings.Cut(b, "/")
		if strings.HasSuffix(partA, "...}") || strings.HasSuffix(partB, "...}") {
			return true
		}
		same := strings.TrimSuffix(partA, "{$}") == strings.TrimSuffix(partB, "{$}")
		if !same && !isWild(partA) && !isWild(partB) {
			return false
		}
		if !moreA || !moreB {
			return moreA == moreB || depth >= ShapeDepth
		}
		a, b = restA, restB
	}
}

// ShapeDepth is how many parts of a path its shape keeps.
const ShapeDepth = 4

// CountOn returns the number of requests on the route of that name, whether or not that was a guess.
func (s Summary) CountOn(name string) int64 {
	asPattern, asShape := s.counterpart(&Route{Name: name}), s.counterpart(&Route{Name: name, Guessed: true})
	return max(asPattern.Count(), asShape.Count())
}
