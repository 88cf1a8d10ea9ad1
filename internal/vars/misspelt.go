package vars

import (
	"maps"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
)

// maxName is the most of a name that is compared. No longer name is ours.
const maxName = 256

// Strays calls note for each variable that looks as if it were meant for a check,
// but is not claimed, with the name that may have been meant, if it finds one. It
// leaves out those that old, which may be nil, has too.
func (v *Set) Strays(old *Set, c Claims, note func(name, nearest string)) {
	var known []word
	var s search
	for _, w := range v.words {
		hasPrefix := strings.HasPrefix(strings.ToUpper(w.name), strings.ToUpper(v.prefix))
		if !hasPrefix && !endsLikeOurs(w) {
			continue
		}
		isRead := c.Has(w.name) || w.name == v.MaintenanceName()
		if isRead || old.has(w.name) || fromKubernetes(w.name, v.values[w.name]) {
			continue
		}
		if known == nil {
			known = v.known(c)
		}
		limit := maxName
		if !hasPrefix {
			// A slip in the prefix counts only if all the rest is right.
			limit = slipLimit(v.prefix)
		}
		nearest := s.nearest(w, known, limit)
		if hasPrefix || nearest != "" {
			note(w.name, nearest)
		}
	}
}

func endsLikeOurs(w word) bool {
	endsWith := func(f field) bool { return strings.HasSuffix(w.letters, f.suffix) }
	return strings.HasSuffix(w.letters, "MAINTENANCE") || slices.ContainsFunc(fields[:], endsWith)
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
	meant := newWord(flag)
	limit := slipLimit(flag)
	for _, w := range v.words {
		if v.flagSearch.isSpent() {
			break
		}
		if v.flagSearch.edits(w, meant, limit) <= limit && !old.has(w.name) {
			names = append(names, w.name)
		}
	}
	return names
}

// slipLimit allows one edit for each six letters, but two at most. Letter case
// and separators are free.
func slipLimit(name string) int { return min(len(name)/6, 2) }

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
