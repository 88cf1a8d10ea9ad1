package vars

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
)

// Claims are the variables that a registry's checks read. They are not safe for
// concurrent use.
type Claims struct {
	prefix string
	checks map[string]*string // It maps a name as variables spell it to the check's own.
	flags  map[string]int     // It counts the checks that have each flag.
	others map[string]bool    // Add-ons read these variables.
}

// NewClaims returns empty claims, for the prefix of a set.
func NewClaims(v *Set) Claims {
	return Claims{v.prefix, map[string]*string{}, map[string]int{}, map[string]bool{}}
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

// Claim reserves a check's name and variables, or says who has them. first says whether it
// has a flag that no other check has. The name must never change: to save memory, only the
// pointer to it is kept.
func (c Claims) Claim(check *string, flag string) (first bool, _ error) {
	key := canonical(*check)
	clash := func(other *string, variable string) error {
		return fmt.Errorf("would share %s%s with check %s; rename one", c.prefix, variable, safetext.Quote(*other))
	}
	// The retry interval of "db" is spelt like the interval of "db-retry".
	switch stem := strings.TrimSuffix(key, "_RETRY"); {
	case c.checks[key] != nil && *c.checks[key] == *check:
		return false, errors.New("duplicate name: it is already registered")
	case c.checks[key] != nil:
		return false, clash(c.checks[key], key+modeSuffix)
	case c.checks[key+"_RETRY"] != nil:
		return false, clash(c.checks[key+"_RETRY"], key+"_RETRY_INTERVAL")
	case c.checks[stem] != nil:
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
	c.flags[flag]--
	if c.flags[flag] <= 0 {
		delete(c.flags, flag)
	}
}

// Flags returns the flags, sorted.
func (c Claims) Flags() []string { return slices.Sorted(maps.Keys(c.flags)) }

// Has reports whether some check reads a variable.
func (c Claims) Has(name string) bool {
	if c.flags[name] > 0 || c.others[name] {
		return true
	}
	rest, prefixed := strings.CutPrefix(name, c.prefix)
	return prefixed && slices.ContainsFunc(fields[:], func(f field) bool {
		key, ok := strings.CutSuffix(rest, f.suffix)
		return ok && c.checks[key] != nil
	})
}
