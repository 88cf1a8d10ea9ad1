package health

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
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

// names returns every variable that bears on an entry.
func (env environment) names(e *entry) []string {
	names := make([]string, 0, len(overrides)+1)
	for _, o := range overrides {
		names = append(names, env.prefix+e.envKey+o.suffix)
	}
	if e.Flag != "" {
		names = append(names, e.Flag)
	}
	return names
}

// inForce returns the value of one of them, unless it is unset or overruled.
func (env environment) inForce(e *entry, name string) string {
	value, ok := env.vars[name]
	if !ok || name == e.Flag && env.vars[env.prefix+e.envKey+"_MODE"] != "" {
		return ""
	}
	return envvalue.Clean(value)
}

// warnOfStrays logs each variable under the prefix that no entry reads.
func (env environment) warnOfStrays(entries []*entry, log *logQueue) {
	var suspects, known []string
	for name, value := range env.vars {
		if strings.HasPrefix(strings.ToUpper(name), strings.ToUpper(env.prefix)) && !envvalue.FromKubernetes(name, value) {
			suspects = append(suspects, name)
		}
	}
	if len(suspects) == 0 {
		return
	}
	for _, e := range entries {
		known = append(known, env.names(e)...)
	}
	slices.Sort(suspects)
	for _, name := range suspects {
		if !slices.Contains(known, name) {
			log.note(slog.LevelWarn, "health variable matches no check registered so far", nil,
				"variable", name, "nearest", cmp.Or(envvalue.Nearest(strings.ToUpper(name), known), "(none)"))
		}
	}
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
