// Package vars holds the variables that steer a registry: their two layers, their
// names, and what they make of a check's settings. It does no I/O.
package vars

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
)

// A Set is an unchanging set of variables. It is safe for concurrent use.
type Set struct {
	Err    error             // It says what is wrong with the prefix.
	prefix string            // It ends in '_'.
	base   map[string]string // This is the environment.
	layer  map[string]string // This is the layer that Override replaces.
	values map[string]string // This is the layer over the base, without the empty values.
	words  []word            // These are the names of the values, sorted.

	flagSearch search // All calls of Slips share it, since checks may be registered one at a time.
}

// New returns a set with no layer. It keeps base.
func New(prefix string, base map[string]string) *Set {
	prefix = cmp.Or(prefix, "HEALTH")
	v := &Set{prefix: strings.TrimSuffix(prefix, "_") + "_", base: base}
	if !validate.Name(prefix) {
		v.Err = fmt.Errorf("Config.EnvPrefix %s cannot begin the name of a variable", safetext.Quote(prefix))
	}
	return v.With(nil)
}

// With returns the set with another layer.
func (v *Set) With(layer map[string]string) *Set {
	next := &Set{Err: v.Err, prefix: v.prefix, base: v.base, layer: maps.Clone(layer), values: map[string]string{}}
	maps.Copy(next.values, v.base)
	maps.Copy(next.values, layer)
	maps.DeleteFunc(next.values, func(_, value string) bool { return envvalue.Clean(value) == "" })
	for _, name := range slices.Sorted(maps.Keys(next.values)) {
		next.words = append(next.words, newWord(name))
	}
	return next
}

// stem returns what the names of a check's variables begin with.
func (v *Set) stem(check string) string { return v.prefix + canonical(check) }

// ModeName returns the name of the variable for a check's mode.
func (v *Set) ModeName(check string) string { return v.stem(check) + modeSuffix }

// MaintenanceName returns the name of the one variable that only the layer can set.
func (v *Set) MaintenanceName() string { return v.prefix + "MAINTENANCE" }

// Maintenance reads that variable.
func (v *Set) Maintenance() (bool, error) {
	value := v.layer[v.MaintenanceName()]
	on, err := envvalue.Bool(cmp.Or(envvalue.Clean(value), "off"))
	if err != nil {
		return false, unreadable(v.MaintenanceName(), value, err)
	}
	return on, nil
}

func unreadable(name, value string, err error) error {
	if why := envvalue.WhyUnusable(value); why != nil {
		return fmt.Errorf("%s: %w", name, why)
	}
	return fmt.Errorf("%s=%s: %w", name, safetext.Quote(value), err)
}

// Apply returns what the variables make of a check's settings, and an error for
// each that cannot be read. flag may be empty.
func (v *Set) Apply(check, flag string, s track.Policy) (_ track.Policy, errs []error) {
	read := func(name string, set func(*track.Policy, string) error) {
		if err := set(&s, envvalue.Clean(v.values[name])); err != nil {
			errs = append(errs, unreadable(name, v.values[name], err))
		}
	}
	if flag != "" {
		read(flag, setFlag)
	}
	stem := v.stem(check)
	for _, f := range fields {
		if v.values[stem+f.suffix] != "" {
			read(stem+f.suffix, f.set)
		}
	}
	return s, errs
}

// InForce calls note for each variable of a check that is set, and not overruled.
func (v *Set) InForce(check, flag string, note func(name, value string)) {
	stem := v.stem(check)
	for _, f := range fields {
		if value := v.values[stem+f.suffix]; value != "" {
			note(stem+f.suffix, envvalue.Clean(value))
		}
	}
	if flag != "" && v.values[flag] != "" && v.values[stem+modeSuffix] == "" {
		note(flag, envvalue.Clean(v.values[flag]))
	}
}

// Changes calls note for each setting of a check that differs from what it was
// under the old set, with the variable that does it.
func (v *Set) Changes(old *Set, check, flag string, from, to track.Policy, note func(from, to, name, value string)) {
	for _, f := range fields {
		was := f.show(&from)
		is := f.show(&to)
		if was != is {
			name := v.stem(check) + f.suffix
			if v.values[name] == old.values[name] {
				name = flag
			}
			note(was, is, name, envvalue.Clean(v.values[name]))
		}
	}
}

// canonical returns a name in upper case, with '_' for '-' and '.'.
func canonical(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '.' {
			return '_'
		}
		return r
	}, strings.ToUpper(name))
}
