package health

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/health/health/internal/envvalue"
	"github.com/health/health/internal/logqueue"
	"github.com/health/health/internal/safetext"
)

// A vocabulary is the variables that some checks read.
type vocabulary struct {
	*environment
	keys  map[string]*entry // by the checks' names, as variables spell them
	flags map[string]int    // how many checks have each
}

// vocabularyLocked returns the registry's, which is good while the lock is held.
func (r *Registry) vocabularyLocked() vocabulary {
	return vocabulary{r.env.Load(), r.byEnvKey, r.flags}
}

func (v vocabulary) has(name string) bool {
	rest, prefixed := strings.CutPrefix(name, v.prefix)
	_, layered := v.layer[name]
	return layered && name == v.maintenanceName() || v.flags[name] > 0 || prefixed && v.isField(rest)
}

// isField reports whether s is a check's name and a suffix, as in DB_MODE.
func (v vocabulary) isField(s string) bool {
	return slices.ContainsFunc(fields[:], func(f field) bool {
		key, ok := strings.CutSuffix(s, f.suffix)
		return ok && v.keys[key] != nil
	})
}

// warnOfStrays logs each of the names that no check reads, if it looks as if it
// were meant for one.
func (v vocabulary) warnOfStrays(vars map[string]string, log *logqueue.Queue) {
	var keys, flags envvalue.Index
	indexed := false
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		if v.has(name) || envvalue.FromKubernetes(name, vars[name]) {
			continue
		}
		if name == v.maintenanceName() {
			if on, _ := envvalue.Bool(envvalue.Clean(vars[name])); on {
				log.Add(slog.LevelWarn, "health variable has no effect in the environment: set it through Override or package reload", nil, "variable", name)
			}
			continue
		}
		rest, ours := v.cutPrefix(name)
		if !ours {
			continue
		}
		if !indexed {
			keys, flags, indexed = envvalue.NewIndex(slices.Collect(maps.Keys(v.keys))), envvalue.NewIndex(slices.Collect(maps.Keys(v.flags))), true
		}
		likely := flags.Around(name)
		if envvalue.Misspells(name, v.maintenanceName()) {
			likely = append(likely, v.maintenanceName())
		}
		for _, guess := range []string{withoutSuffix(rest), rest} {
			if key := envvalue.Nearest(guess, keys.Around(guess)); key != "" {
				for _, f := range fields {
					likely = append(likely, v.prefix+key+f.suffix)
				}
			}
		}
		log.Add(slog.LevelWarn, "health variable matches no check registered so far", nil,
			"variable", safetext.Line(name, 256), "nearest", cmp.Or(envvalue.Nearest(strings.ToUpper(name), likely), "(none)"))
	}
}

// cutPrefix returns what follows our prefix in a name. A misspelt
// prefix counts too, if all the rest is right.
func (v vocabulary) cutPrefix(name string) (rest string, ok bool) {
	prefixed := strings.HasPrefix(strings.ToUpper(name), strings.ToUpper(v.prefix))
	if name = envvalue.Canonical(name); prefixed || envvalue.Misspells(name, v.maintenanceName()) {
		return name[min(len(v.prefix), len(name)):], true
	}
	for end := len(v.prefix) - 1; end <= min(len(v.prefix)+1, len(name)); end++ {
		if v.isField(name[end:]) && envvalue.Misspells(name[:end], v.prefix) {
			return name[end:], true
		}
	}
	return "", false
}

// withoutSuffix guesses the check's name in DB_MODE, or DB_MOED.
func withoutSuffix(s string) string {
	if end := strings.LastIndexByte(s, '_'); end > 0 {
		s = s[:end]
	}
	return strings.TrimSuffix(strings.TrimSuffix(s, "_RETRY"), "_SUCCESS")
}

// warnOfFlagsLocked logs each of the flags that is unset, while one of vars that
// no check reads looks like a slip for it.
func (r *Registry) warnOfFlagsLocked(flags []string, vars map[string]string) {
	read, unset := r.vocabularyLocked(), map[string]string{}
	for _, flag := range flags {
		if read.vars[flag] == "" {
			unset[envvalue.Canonical(flag)] = flag
		}
	}
	if len(unset) == 0 {
		return
	}
	index := envvalue.NewIndex(slices.Collect(maps.Keys(unset)))
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		for _, flag := range index.Around(envvalue.Canonical(name)) {
			if envvalue.Misspells(name, flag) && !read.has(name) {
				r.log.Add(slog.LevelWarn, "health flag is unset, but a variable of a similar name is set", nil,
					"flag", unset[flag], "variable", safetext.Line(name, 256))
			}
		}
	}
}
