package health

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/safetext"
)

// An override is a variable that replaces one field of a check.
type override struct {
	suffix string
	set    func(c *Check, value string) error
}

var overrides = [...]override{
	{"_MODE", setMode},
	{"_GRACE", func(c *Check, v string) (err error) { c.Grace, err = envvalue.Duration(v); return }},
	{"_INTERVAL", func(c *Check, v string) (err error) { c.Interval, err = envvalue.PositiveDuration(v); return }},
	{"_TIMEOUT", func(c *Check, v string) (err error) { c.Timeout, err = envvalue.PositiveDuration(v); return }},
	{"_RETRY_INTERVAL", func(c *Check, v string) (err error) { c.RetryInterval, err = envvalue.PositiveDuration(v); return }},
	{"_SUCCESS_THRESHOLD", func(c *Check, v string) (err error) { c.SuccessThreshold, err = envvalue.Count(v); return }},
}

func setMode(c *Check, value string) error {
	for mode := range Off + 1 {
		if value == mode.String() {
			c.Mode = mode
			return nil
		}
	}
	return errors.New("want enforce, observe or off")
}

// An environment is a registry's unchanging copy of the variables.
type environment struct {
	prefix string            // ends in '_'
	vars   map[string]string // without the empty ones
	err    error             // what is wrong with the prefix
}

func newEnvironment(prefix string, vars map[string]string) environment {
	prefix = cmp.Or(prefix, "HEALTH")
	env := environment{prefix: strings.TrimSuffix(prefix, "_") + "_", vars: maps.Clone(vars)}
	if !validName(prefix) {
		env.err = fmt.Errorf("Config.EnvPrefix %s cannot begin the name of a variable", safetext.Quote(prefix))
	}
	if vars == nil {
		env.vars = map[string]string{}
		for _, pair := range os.Environ() {
			name, value, _ := strings.Cut(pair, "=")
			env.vars[name] = value
		}
	}
	maps.DeleteFunc(env.vars, func(_, value string) bool { return envvalue.Clean(value) == "" })
	return env
}

// envKey returns a check's name as its variables spell it.
func envKey(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '.' {
			return '_'
		}
		return r
	}, strings.ToUpper(name))
}

// apply returns c as the variables leave it, and an error for each that cannot
// be read. heldByFlag says that turning the flag on would have c enforced.
func (env environment) apply(c Check) (_ Check, heldByFlag bool, errs []error) {
	read := func(name string, set func(*Check, string) error) {
		if value, ok := env.vars[name]; ok {
			if err := set(&c, envvalue.Clean(value)); err != nil {
				errs = append(errs, fmt.Errorf("%s=%s: %w", name, safetext.Quote(value), err))
			}
		}
	}
	if c.Flag != "" {
		on := false
		read(c.Flag, func(_ *Check, v string) (err error) { on, err = envvalue.Bool(v); return })
		if !on && c.Mode == Enforce {
			c.Mode, heldByFlag = Observe, true
		}
	}
	stem := env.prefix + envKey(c.Name)
	for _, o := range overrides {
		read(stem+o.suffix, o.set)
	}
	return c, heldByFlag && env.vars[stem+"_MODE"] == "", errs
}

// names yields every variable that bears on an entry.
func (env environment) names(e *entry) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, o := range overrides {
			if !yield(env.prefix + e.envKey + o.suffix) {
				return
			}
		}
		if e.Flag != "" {
			yield(e.Flag)
		}
	}
}

// settings yields those that are in force, with their values.
func (env environment) settings(e *entry) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name := range env.names(e) {
			if name == e.Flag && env.vars[env.prefix+e.envKey+"_MODE"] != "" {
				continue // overruled
			}
			if value, ok := env.vars[name]; ok && !yield(name, envvalue.Clean(value)) {
				return
			}
		}
	}
}

// A stray is a variable under the prefix that no check reads.
type stray struct{ name, nearest string }

func (env environment) strays(entries []*entry) []stray {
	suspects := map[string]bool{}
	prefix := strings.ToUpper(env.prefix)
	for name, value := range env.vars {
		if strings.HasPrefix(strings.ToUpper(name), prefix) && !envvalue.FromKubernetes(name, value) {
			suspects[name] = true
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	var known []string
	for _, e := range entries {
		for name := range env.names(e) {
			known = append(known, name)
			delete(suspects, name)
		}
	}
	var strays []stray
	for _, name := range slices.Sorted(maps.Keys(suspects)) {
		strays = append(strays, stray{name, envvalue.Nearest(strings.ToUpper(name), known)})
	}
	return strays
}

// reserve claims an entry's name and variables, or says who has them. The
// caller holds the lock.
func (r *Registry) reserve(e *entry) error {
	clash := func(other *entry, variable string) error {
		return fmt.Errorf("would share %s%s with check %s; rename one", r.env.prefix, variable, safetext.Quote(other.Name))
	}
	if !validName(e.Name) {
		return nil // already reported
	}
	if other := r.byEnvKey[e.envKey]; other != nil {
		if other.Name == e.Name {
			return errors.New("duplicate name: it is already registered")
		}
		return clash(other, e.envKey+"_MODE")
	}
	// The retry interval of "db" is spelt like the interval of "db-retry".
	if other := r.byEnvKey[e.envKey+"_RETRY"]; other != nil {
		return clash(other, other.envKey+"_INTERVAL")
	}
	if stem, ok := strings.CutSuffix(e.envKey, "_RETRY"); ok && r.byEnvKey[stem] != nil {
		return clash(r.byEnvKey[stem], e.envKey+"_INTERVAL")
	}
	r.byEnvKey[e.envKey] = e
	return nil
}

func (r *Registry) release(e *entry) {
	if r.byEnvKey[e.envKey] == e {
		delete(r.byEnvKey, e.envKey)
	}
}
