package vars

import (
	"maps"
	"math/bits"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
)

// A search compares a name with one candidate after another. That is quadratic, so
// it has an allowance of steps, which no service of an ordinary size uses up.
const (
	stepsForStrays = 4_000_000 // some tens of milliseconds
	stepsForFlags  = 200_000   // for all that are registered under one set
	maxName        = 256       // no longer name is ours
)

// Strays calls note for each variable that looks as if it were meant for a check,
// but is not claimed, with the name that may have been meant, if it finds one. It
// leaves out those that old, which may be nil, has too.
func (v *Set) Strays(old *Set, c Claims, note func(name, nearest string)) {
	var known []word
	s := search{steps: stepsForStrays}
	for _, w := range v.words {
		ours := strings.HasPrefix(strings.ToUpper(w.name), strings.ToUpper(v.prefix))
		limit := maxName
		if !ours { // a slip in the prefix counts, if all the rest is right
			limit = slipLimit(v.prefix)
		}
		isOurEnd := func(f field) bool { return strings.HasSuffix(w.letters, f.suffix) }
		mayBeOurs := ours || strings.HasSuffix(w.letters, "MAINTENANCE") || slices.ContainsFunc(fields[:], isOurEnd)
		if !mayBeOurs || old.has(w.name) || c.Has(w.name) || w.name == v.MaintenanceName() || fromKubernetes(w.name, v.values[w.name]) {
			continue
		}
		if known == nil {
			known = v.known(c)
		}
		if nearest := s.nearest(w, known, limit); ours || nearest != "" {
			note(w.name, nearest)
		}
	}
}

func (v *Set) has(name string) bool { return v != nil && v.values[name] != "" }

// known returns every name that has a meaning.
func (v *Set) known(c Claims) []word {
	known := []word{newWord(v.MaintenanceName())}
	for _, name := range append(c.Flags(), slices.Sorted(maps.Keys(c.others))...) {
		known = append(known, newWord(name))
	}
	for _, key := range slices.Sorted(maps.Keys(c.checks)) {
		for _, f := range fields {
			known = append(known, newWord(v.prefix+key+f.suffix))
		}
	}
	return known
}

// MisplacedMaintenance reports whether the environment asks for maintenance, in vain.
func (v *Set) MisplacedMaintenance() bool {
	on, _ := envvalue.Bool(envvalue.Clean(v.values[v.MaintenanceName()]))
	_, layered := v.layer[v.MaintenanceName()]
	return on && !layered
}

// Slips returns the variables that look like a slip for a flag that is unset. It
// leaves out those that old, which may be nil, has too.
func (v *Set) Slips(old *Set, flag string) (names []string) {
	if v.has(flag) {
		return nil
	}
	steps := stepsForFlags - int(v.searched.Load())
	s := search{steps: steps}
	meant := newWord(flag)
	limit := slipLimit(flag)
	for i := 0; i < len(v.words) && s.steps > 0; i++ {
		if w := v.words[i]; s.edits(w, meant, limit) <= limit && !old.has(w.name) {
			names = append(names, w.name)
		}
	}
	v.searched.Add(int64(steps - s.steps))
	return names
}

// slipLimit allows one edit for each six letters, but two at most. Letter case
// and separators are free.
func slipLimit(name string) int { return min(len(name)/6, 2) }

// A word is a name, prepared for comparing.
type word struct {
	name, letters string
	alphabet      uint64 // a bit for each letter that occurs
}

func newWord(name string) word {
	w := word{name: name, letters: canonical(name)}
	w.letters = w.letters[:min(len(w.letters), maxName)]
	for i := range len(w.letters) {
		w.alphabet |= 1 << (w.letters[i] % 64)
	}
	return w
}

type search struct {
	steps int
	row   [maxName + 1]int
}

// nearest returns the first candidate that takes the fewest edits, if those are
// within limit.
func (s *search) nearest(w word, candidates []word, limit int) (best string) {
	for _, c := range candidates {
		if s.steps <= 0 {
			return "" // the nearest so far may be far off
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
	a := from.letters
	b := to.letters
	s.steps--
	if max(len(a)-len(b), len(b)-len(a)) > limit || bits.OnesCount64(from.alphabet^to.alphabet) > 2*limit {
		return limit + 1
	}
	for a != "" && b != "" && a[0] == b[0] {
		a = a[1:]
		b = b[1:]
	}
	// The row holds the counts for one prefix of b, against every prefix of a.
	row := s.row[:len(a)+1]
	for i := range row {
		row[i] = i
	}
	for j := range len(b) {
		diagonal := row[0]
		row[0]++
		for i := range len(a) {
			if a[i] != b[j] {
				diagonal++
			}
			row[i+1], diagonal = min(diagonal, row[i]+1, row[i+1]+1), row[i+1]
		}
		s.steps -= len(row)
		if slices.Min(row) > limit {
			return limit + 1
		}
	}
	return row[len(a)]
}

// fromKubernetes reports whether a variable is one of those that the kubelet
// sets for every Service in the namespace.
func fromKubernetes(name, value string) bool {
	if strings.HasSuffix(name, "_SERVICE_HOST") || strings.Contains(name+"_", "_SERVICE_PORT_") {
		return true
	}
	if strings.HasSuffix(name, "_PORT") {
		if scheme, _, ok := strings.Cut(value, "://"); ok && isProtocol(strings.ToUpper(scheme)) {
			return true
		}
	}
	// NAME_PORT_80_TCP, and the same with _ADDR, _PORT or _PROTO.
	words := strings.Split(name, "_")
	if last := words[len(words)-1]; last == "ADDR" || last == "PORT" || last == "PROTO" {
		words = words[:len(words)-1]
	}
	n := len(words)
	return n > 3 && words[n-3] == "PORT" && strings.Trim(words[n-2], "0123456789") == "" && isProtocol(words[n-1])
}

func isProtocol(s string) bool { return s == "TCP" || s == "UDP" || s == "SCTP" }
