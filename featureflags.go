package health

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
)

// A field is one of a check's that a variable can replace.
type field struct {
	suffix string
	set    func(c *Check, value string) error
}

var fields = [...]field{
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
	// YAML turns an unquoted off into false, and on into true.
	on, err := envvalue.Bool(value)
	if err != nil {
		return errors.New("want enforce, observe or off")
	}
	if c.Mode = Off; on {
		c.Mode = Enforce
	}
	return nil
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

// apply returns c as the variables leave it, and an error for each that cannot
// be read.
func (env environment) apply(c Check) (_ settings, errs []error) {
	heldByFlag := false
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
	stem := env.prefix + envvalue.Canonical(c.Name)
	for _, f := range fields {
		read(stem+f.suffix, f.set)
	}
	return settings{c.withDefaults(), heldByFlag && env.vars[stem+"_MODE"] == ""}, errs
}

// names returns every variable that bears on a check.
func (env environment) names(s *settings) []string {
	stem := env.prefix + envvalue.Canonical(s.Name)
	names := make([]string, 0, len(fields)+1)
	for _, f := range fields {
		names = append(names, stem+f.suffix)
	}
	if s.Flag != "" {
		names = append(names, s.Flag)
	}
	return names
}

// logInForce logs those of them that are set and not overruled.
func (env environment) logInForce(s *settings, log *logqueue.Queue) {
	for _, name := range env.names(s) {
		value, ok := env.vars[name]
		if ok && (name != s.Flag || env.vars[env.prefix+envvalue.Canonical(s.Name)+"_MODE"] == "") {
			log.Add(slog.LevelInfo, "health variable in force", nil, "check", s.Name, "variable", name, "value", envvalue.Clean(value))
		}
	}
}

// reserveLocked claims an entry's name and variables, or says who has them.
func (r *Registry) reserveLocked(e *entry) error {
	key := envvalue.Canonical(e.Name)
	clash := func(other *entry, variable string) error {
		return fmt.Errorf("would share %s%s with check %s; rename one", r.env.prefix, variable, safetext.Quote(other.Name))
	}
	if !validName(e.Name) {
		return nil // already reported
	}
	if other := r.byEnvKey[key]; other != nil {
		if other.Name == e.Name {
			return errors.New("duplicate name: it is already registered")
		}
		return clash(other, key+"_MODE")
	}
	// The retry interval of "db" is spelt like the interval of "db-retry".
	if other := r.byEnvKey[key+"_RETRY"]; other != nil {
		return clash(other, key+"_RETRY_INTERVAL")
	}
	if stem, ok := strings.CutSuffix(key, "_RETRY"); ok && r.byEnvKey[stem] != nil {
		return clash(r.byEnvKey[stem], key+"_INTERVAL")
	}
	r.byEnvKey[key] = e
	return nil
}

func (r *Registry) releaseLocked(e *entry) {
	if key := envvalue.Canonical(e.Name); r.byEnvKey[key] == e {
		delete(r.byEnvKey, key)
	}
}
