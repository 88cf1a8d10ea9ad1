package health

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
)

// A field is one of a check's that a variable can replace.
type field struct {
	suffix string
	set    func(c *Check, value string) error
	show   func(c *Check) string
}

var modeField = field{"_MODE", setMode, func(c *Check) string { return c.Mode.String() }}

var fields = [...]field{
	modeField,
	durationField("_GRACE", envvalue.Duration, func(c *Check) *time.Duration { return &c.Grace }),
	durationField("_INTERVAL", envvalue.PositiveDuration, func(c *Check) *time.Duration { return &c.Interval }),
	durationField("_TIMEOUT", envvalue.PositiveDuration, func(c *Check) *time.Duration { return &c.Timeout }),
	durationField("_RETRY_INTERVAL", envvalue.PositiveDuration, func(c *Check) *time.Duration { return &c.RetryInterval }),
	{
		"_SUCCESS_THRESHOLD",
		func(c *Check, value string) (err error) { c.SuccessThreshold, err = envvalue.Count(value); return },
		func(c *Check) string { return strconv.Itoa(c.SuccessThreshold) },
	},
}

func durationField(suffix string, parse func(string) (time.Duration, error), of func(*Check) *time.Duration) field {
	return field{
		suffix,
		func(c *Check, value string) (err error) { *of(c), err = parse(value); return },
		func(c *Check) string { return of(c).String() },
	}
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

// An environment is an unchanging set of variables.
type environment struct {
	prefix string            // ends in '_'
	err    error             // what is wrong with the prefix
	base   map[string]string // the process's, or Config.Env
	layer  map[string]string // Override's
	vars   map[string]string // the layer over the base, without the empty ones
}

func newEnvironment(prefix string, base map[string]string) *environment {
	prefix = cmp.Or(prefix, "HEALTH")
	env := &environment{prefix: strings.TrimSuffix(prefix, "_") + "_", base: maps.Clone(base)}
	if !validate.Name(prefix) {
		env.err = fmt.Errorf("Config.EnvPrefix %s cannot begin the name of a variable", safetext.Quote(prefix))
	}
	if base == nil {
		env.base = map[string]string{}
		for _, pair := range os.Environ() {
			name, value, _ := strings.Cut(pair, "=")
			env.base[name] = value
		}
	}
	return env.with(nil)
}

// with returns the environment with another layer.
func (env *environment) with(layer map[string]string) *environment {
	next := &environment{env.prefix, env.err, env.base, maps.Clone(layer), maps.Clone(env.base)}
	maps.Copy(next.vars, layer)
	maps.DeleteFunc(next.vars, func(_, value string) bool { return envvalue.Clean(value) == "" })
	return next
}

// name returns that of the variable for one field of a check.
func (env *environment) name(check string, f field) string {
	return env.prefix + envvalue.Canonical(check) + f.suffix
}

func unreadable(name, value string, err error) error {
	return fmt.Errorf("%s=%s: %w", name, safetext.Quote(value), err)
}

// apply returns what the variables make of a check, and an error for each that
// cannot be read.
func (env *environment) apply(written Check) (s settings, errs []error) {
	written = written.withDefaults()
	s.Check = written
	read := func(name string, set func(*Check, string) error) (isSet bool) {
		value, isSet := env.vars[name]
		if isSet {
			if err := set(&s.Check, envvalue.Clean(value)); err != nil {
				errs = append(errs, unreadable(name, value, err))
			}
		}
		return isSet
	}
	if s.Flag != "" {
		on := false
		read(s.Flag, func(_ *Check, v string) (err error) { on, err = envvalue.Bool(v); return })
		if !on && s.Mode == Enforce {
			s.Mode, s.heldByFlag = Observe, true
		}
	}
	stem := env.prefix + envvalue.Canonical(s.Name)
	for _, f := range fields {
		if read(stem+f.suffix, f.set) && f.suffix == modeField.suffix {
			s.heldByFlag = false
		}
	}
	if tunablesOf(&s.Check) != tunablesOf(&written) {
		s.written = new(tunables)
		*s.written = tunablesOf(&written)
	}
	return s, errs
}

func (env *environment) maintenanceName() string { return env.prefix + "MAINTENANCE" }

// maintenance reads the one variable that only the layer can set.
func (env *environment) maintenance() (bool, error) {
	value := env.layer[env.maintenanceName()]
	on, err := envvalue.Bool(cmp.Or(envvalue.Clean(value), "off"))
	if err != nil {
		return false, unreadable(env.maintenanceName(), value, err)
	}
	return on, nil
}

// logInForce logs the variables of a check that are set and not overruled.
func (env *environment) logInForce(s *settings, log *logqueue.Queue) {
	note := func(name string) {
		if value, ok := env.vars[name]; ok {
			log.Add(slog.LevelInfo, "health variable in force", nil, "check", s.Name, "variable", name, "value", envvalue.Clean(value))
		}
	}
	stem := env.prefix + envvalue.Canonical(s.Name)
	for _, f := range fields {
		note(stem + f.suffix)
	}
	if s.Flag != "" && env.vars[stem+modeField.suffix] == "" {
		note(s.Flag)
	}
}

// reserveLocked claims an entry's name and variables, or says who has them.
func (r *Registry) reserveLocked(e *entry) error {
	key := envvalue.Canonical(e.Name)
	clash := func(other *entry, variable string) error {
		return fmt.Errorf("would share %s%s with check %s; rename one", r.env.Load().prefix, variable, safetext.Quote(other.Name))
	}
	if !validate.Name(e.Name) {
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
