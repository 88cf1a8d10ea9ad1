// Package vars holds the variables that steer a registry: their two layers, their
// names, and what they make of a check's settings. It does no I/O.
package vars

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
	"github.com/health/health/internal/validate"
)

// Modes are the names of the modes, in the order of health.Mode.
var Modes = []string{"enforce", "observe", "off"}

const modeSuffix = "_MODE"

// A field is one of a policy's that a variable can replace.
type field struct {
	suffix string
	set    func(s *track.Policy, value string) error
	show   func(s *track.Policy) string
}

var fields = [...]field{
	{modeSuffix, setMode, func(s *track.Policy) string { return Modes[s.Mode] }},
	durationField("_GRACE", envvalue.Duration, func(s *track.Policy) *time.Duration { return &s.Grace }),
	durationField("_INTERVAL", envvalue.PositiveDuration, func(s *track.Policy) *time.Duration { return &s.Interval }),
	durationField("_TIMEOUT", envvalue.PositiveDuration, func(s *track.Policy) *time.Duration { return &s.Timeout }),
	durationField("_RETRY_INTERVAL", envvalue.PositiveDuration, func(s *track.Policy) *time.Duration { return &s.RetryInterval }),
	{
		"_SUCCESS_THRESHOLD",
		func(s *track.Policy, value string) (err error) {
			s.SuccessThreshold, err = envvalue.Count(value)
			return
		},
		func(s *track.Policy) string { return strconv.Itoa(s.SuccessThreshold) },
	},
}

func durationField(suffix string, parse func(string) (time.Duration, error), of func(*track.Policy) *time.Duration) field {
	return field{
		suffix,
		func(s *track.Policy, value string) (err error) { *of(s), err = parse(value); return },
		func(s *track.Policy) string { return of(s).String() },
	}
}

func setMode(s *track.Policy, value string) error {
	s.HeldByFlag = false
	if mode := slices.Index(Modes, value); mode >= 0 {
		s.Mode = uint8(mode)
		return nil
	}
	// YAML turns an unquoted off into false, and on into true.
	on, err := envvalue.Bool(value)
	if err != nil {
		return errors.New("want enforce, observe or off")
	}
	if s.Mode = track.Off; on {
		s.Mode = track.Enforce
	}
	return nil
}

func setFlag(s *track.Policy, value string) error {
	on, err := envvalue.Bool(cmp.Or(value, "off"))
	if !on && s.Mode == track.Enforce {
		s.Mode, s.HeldByFlag = track.Observe, true
	}
	return err
}

// A Set is an unchanging set of variables. It is safe for concurrent use.
type Set struct {
	Err      error             // what is wrong with the prefix
	prefix   string            // ends in '_'
	base     map[string]string // the environment
	layer    map[string]string // the one that can change
	values   map[string]string // the layer over the base, without the empty ones
	words    []word            // their names, sorted
	searched atomic.Int64      // the steps that Slips has taken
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
		if was, is := f.show(&from), f.show(&to); was != is {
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

// Claims are the variables that a registry's checks read. They are not safe for
// concurrent use.
type Claims struct {
	prefix string
	checks map[string]string // by their names as variables spell them
	flags  map[string]int    // how many checks have each
	others map[string]bool   // that add-ons read
}

// NewClaims returns empty claims, for the prefix of a set.
func NewClaims(v *Set) Claims {
	return Claims{v.prefix, map[string]string{}, map[string]int{}, map[string]bool{}}
}

// Clone returns a copy.
func (c Claims) Clone() Claims {
	return Claims{c.prefix, maps.Clone(c.checks), maps.Clone(c.flags), maps.Clone(c.others)}
}

// Declare claims a variable for an add-on, and returns its full name and its value.
func (c Claims) Declare(v *Set, suffix string) (name, value string) {
	name = v.stem(suffix)
	c.others[name] = true
	return name, envvalue.Trim(v.values[name])
}

// Unusable returns an error for each variable of an add-on whose file cannot be read.
func (c Claims) Unusable(v *Set) (errs []error) {
	for _, name := range slices.Sorted(maps.Keys(c.others)) {
		if why := envvalue.WhyUnusable(v.values[name]); why != nil {
			errs = append(errs, fmt.Errorf("%s: %w", name, why))
		}
	}
	return errs
}

// Claim reserves a check's name and variables, or says who has them. first says
// whether it has a flag that no other check has.
func (c Claims) Claim(check, flag string) (first bool, _ error) {
	key := canonical(check)
	clash := func(other, variable string) error {
		return fmt.Errorf("would share %s%s with check %s; rename one", c.prefix, variable, safetext.Quote(other))
	}
	// The retry interval of "db" is spelt like the interval of "db-retry".
	switch stem := strings.TrimSuffix(key, "_RETRY"); {
	case c.checks[key] == check:
		return false, errors.New("duplicate name: it is already registered")
	case c.checks[key] != "":
		return false, clash(c.checks[key], key+modeSuffix)
	case c.checks[key+"_RETRY"] != "":
		return false, clash(c.checks[key+"_RETRY"], key+"_RETRY_INTERVAL")
	case c.checks[stem] != "":
		return false, clash(c.checks[stem], key+"_INTERVAL")
	}
	c.checks[key] = check
	if flag != "" {
		c.flags[flag]++
	}
	return c.flags[flag] == 1, nil
}

// Release undoes a Claim.
func (c Claims) Release(check, flag string) {
	delete(c.checks, canonical(check))
	if c.flags[flag]--; c.flags[flag] <= 0 {
		delete(c.flags, flag)
	}
}

// Flags returns the flags, sorted.
func (c Claims) Flags() []string { return slices.Sorted(maps.Keys(c.flags)) }

// Has reports whether some check reads a variable.
func (c Claims) Has(name string) bool {
	rest, prefixed := strings.CutPrefix(name, c.prefix)
	return c.flags[name] > 0 || c.others[name] || prefixed && slices.ContainsFunc(fields[:], func(f field) bool {
		key, ok := strings.CutSuffix(rest, f.suffix)
		return ok && c.checks[key] != ""
	})
}
