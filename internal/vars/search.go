package vars

import (
	"slices"
	"sync/atomic"
)

// A word is a name, prepared for comparing.
type word struct {
	name    string
	letters string // This is the name in upper case, with '_' for every separator.
}

func newWord(name string) word {
	letters := canonical(name)
	return word{name: name, letters: letters[:min(len(letters), maxName)]}
}

// A search compares names with one another. Comparing each with each is quadratic, and Start waits
// for it, so a search gives up after maxSteps. It is safe for concurrent use.
type search struct{ steps atomic.Int64 }

// maxSteps take some tens of milliseconds. No service of an ordinary size needs so many.
const maxSteps = 4_000_000

func (s *search) isSpent() bool { return s.steps.Load() >= maxSteps }

// nearest returns the first candidate that takes the fewest edits, if those are
// within limit.
func (s *search) nearest(w word, candidates []word, limit int) (best string) {
	for _, c := range candidates {
		if s.isSpent() {
			return "" // The nearest so far may be far off.
		}
		if d := s.edits(w, c, limit); d <= limit {
			best = c.name
			limit = d - 1
		}
	}
	return best
}

// edits counts the letters that must be added, removed or replaced to turn one
// word into another. Above limit, it returns some number above limit.
func (s *search) edits(from, to word, limit int) int {
	s.steps.Add(1)
	a := from.letters
	b := to.letters
	if len(a) > len(b)+limit || len(b) > len(a)+limit {
		return limit + 1
	}
	for a != "" && b != "" && a[0] == b[0] {
		a = a[1:]
		b = b[1:]
	}
	// This is Levenshtein's table, one row at a time. After j rounds, row[i] is the number
	// of edits between a[:i] and b[:j].
	row := make([]int, len(a)+1)
	for i := range row {
		row[i] = i
	}
	for j := range len(b) {
		diagonal := row[0]
		row[0]++
		for i := range len(a) {
			replacing := diagonal
			if a[i] != b[j] {
				replacing++
			}
			diagonal = row[i+1]
			row[i+1] = min(replacing, row[i]+1, row[i+1]+1)
		}
		s.steps.Add(int64(len(row)))
		if slices.Min(row) > limit {
			return limit + 1
		}
	}
	return row[len(a)]
}
