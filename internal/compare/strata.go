package compare

import (
	"cmp"
	"slices"
	"strings"
)

// This file decides which routes are the same work. A request has only the shape of its path while it
// waits, or if it fails before it reaches the router, so one kind of work may have several names.

// A stratum is one kind of work on both sides. Each request is in exactly one, and by the same rule
// on both sides. Otherwise the way a request ends would decide what it is compared with.
type stratum struct{ ours, theirs Route }

// An entry is a route of either side. Those with the same label are in one stratum.
type entry struct {
	*Route
	isOurs bool
	label  int
}

// strata sorts the routes of both sides. Our side of a stratum has the name of its busiest route.
func strata(ours, theirs Summary) []stratum {
	entries := make([]entry, 0, len(ours.Routes)+len(theirs.Routes))
	for i := range ours.Routes {
		entries = append(entries, entry{Route: &ours.Routes[i], isOurs: true})
	}
	for i := range theirs.Routes {
		entries = append(entries, entry{Route: &theirs.Routes[i]})
	}
	for i := range entries {
		entries[i].label = slices.IndexFunc(entries, func(e entry) bool { return e.Name == entries[i].Name })
	}
	for i := range entries {
		for _, pattern := range patternsOf(entries[i], entries) {
			relabel(entries, pattern.label, entries[i].label)
		}
	}

	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.label, b.label) })
	var all []stratum
	var busiest int64
	for i, e := range entries {
		if i == 0 || e.label != entries[i-1].label {
			all, busiest = append(all, stratum{}), -1
		}
		s := &all[len(all)-1]
		if !e.isOurs {
			s.theirs.Add(*e.Route)
			continue
		}
		s.ours.Add(*e.Route)
		if n := e.Count() + e.Refused; n > busiest {
			s.ours.Name, busiest = e.Name, n
		}
	}
	return all
}

func relabel(entries []entry, from, to int) {
	for i := range entries {
		if entries[i].label == from {
			entries[i].label = to
		}
	}
}

// patternsOf returns the patterns that a shape goes with. If its own side names none of those that
// could match it, its requests may be of any. Otherwise it goes only with the likeliest, so that one
// stray request does not throw unlike routes together.
func patternsOf(shape entry, entries []entry) (patterns []*entry) {
	if !shape.Guessed {
		return nil
	}
	isNamedHere := false
	for i := range entries {
		if e := &entries[i]; !e.Guessed && mayMatch(e.Name, shape.Name) {
			patterns = append(patterns, e)
			isNamedHere = isNamedHere || e.isOurs == shape.isOurs
		}
	}
	if !isNamedHere {
		return patterns
	}
	likeliest := slices.MaxFunc(patterns, func(a, b *entry) int {
		return cmp.Or(
			cmp.Compare(likeness(a.Name, shape.Name), likeness(b.Name, shape.Name)),
			cmp.Compare(a.Count(), b.Count()),
		)
	})
	return []*entry{likeliest}
}

// likeness counts the parts that are the same in both names, or stand for any part in both.
func likeness(a, b string) (n int) {
	for a != "" && b != "" {
		var partA, partB string
		partA, a, _ = strings.Cut(a, "/")
		partB, b, _ = strings.Cut(b, "/")
		if partA == partB || isWild(partA) && isWild(partB) {
			n++
		}
	}
	return n
}

// isWild reports whether a part of a name stands for any: it is a star, or is like {id} or :id.
func isWild(part string) bool {
	isInBraces := strings.HasPrefix(part, "{") && part != "{$}"
	return part == "*" || isInBraces || strings.HasPrefix(part, ":")
}
