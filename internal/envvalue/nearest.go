package envvalue

import (
	"slices"
	"strings"
)

// An Index finds the names that a misspelt one may stand for, without comparing
// it to all. A slip leaves either the start or the end of a name intact, so
// the right one is close by in one of two sorted lists.
type Index struct {
	names     []string
	backwards []string
}

// NewIndex returns an index of names, which it takes over.
func NewIndex(names []string) Index {
	slices.Sort(names)
	ix := Index{names: slices.Compact(names)}
	for _, name := range ix.names {
		ix.backwards = append(ix.backwards, reverse(name))
	}
	slices.Sort(ix.backwards)
	return ix
}

// Around returns up to 32 likely names; of no more than 16, all.
func (ix Index) Around(name string) []string {
	found := slices.Clone(window(ix.names, name))
	for _, backwards := range window(ix.backwards, reverse(name)) {
		if name := reverse(backwards); !slices.Contains(found, name) {
			found = append(found, name)
		}
	}
	return found
}

func window(sorted []string, name string) []string {
	const size = 16
	place, _ := slices.BinarySearch(sorted, name)
	start := max(min(place-size/2, len(sorted)-size), 0)
	return sorted[start:min(start+size, len(sorted))]
}

func reverse(s string) string {
	b := []byte(s)
	slices.Reverse(b)
	return string(b)
}

// Nearest returns the candidate that takes the fewest edits to turn into name,
// or "" if there are none.
func Nearest(name string, candidates []string) string {
	best, fewest := "", 0
	for _, c := range candidates {
		limit := fewest
		if best == "" {
			limit = len(name) + len(c)
		}
		if d := edits(name, c, limit); best == "" || d < fewest || d == fewest && c < best {
			best, fewest = c, d
		}
	}
	return best
}

// Misspells reports whether typed looks like a slip for name: other letter case
// or separators, and one edit for each six letters, but two at most.
func Misspells(typed, name string) bool {
	limit := min(len(name)/6, 2)
	return edits(Canonical(typed), Canonical(name), limit) <= limit
}

// Canonical returns a name in upper case, with '_' for '-' and '.'.
func Canonical(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '.' {
			return '_'
		}
		return r
	}, strings.ToUpper(name))
}

// edits counts the letters that must be added, removed, replaced or swapped with
// a neighbour to turn a into b. Above limit, it returns some number above limit.
func edits(a, b string, limit int) int {
	if max(len(a)-len(b), len(b)-len(a)) > limit {
		return limit + 1
	}
	// Each row holds the counts for one prefix of b, against every prefix of a.
	width := len(a) + 1
	rows := make([]int, 3*width)
	older, last, row := rows[:width], rows[width:2*width], rows[2*width:]
	for i := range row {
		row[i] = i
	}
	for j := range len(b) {
		older, last, row = last, row, older
		row[0] = j + 1
		for i := range len(a) {
			replace := last[i]
			if a[i] != b[j] {
				replace++
			}
			row[i+1] = min(replace, row[i]+1, last[i+1]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[i+1] = min(row[i+1], older[i-1]+1)
			}
		}
		if slices.Min(row) > limit {
			return limit + 1
		}
	}
	return row[len(a)]
}
