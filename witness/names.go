package witness

import (
	"fmt"
	"slices"

	"github.com/health/health"
	"github.com/health/health/internal/safetext"
)

// This file decides which guards are in the reply. A name belongs to the guard that
// is registered under it, and to no other.

// fits returns why g cannot be in one reply with the others, or nil.
func (g *guard) fits(others []*guard) error {
	size := len(g.name) + entryOverhead
	for _, other := range others {
		if other == g {
			continue
		}
		size += len(other.name) + entryOverhead
		if other.name == g.name {
			return fmt.Errorf("witness: %s is guarded already", safetext.Quote(g.name))
		}
	}
	if size > maxEntriesLen {
		return fmt.Errorf("witness: %s would not fit into the reply: guard fewer checks, or use shorter names",
			safetext.Quote(g.name))
	}
	return nil
}

// offer puts a new guard into the reply if there is room, so that peers know that it is starting.
func (f *Fleet) offer(g *guard) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if g.mistake == nil && g.fits(f.guards) == nil {
		f.guards = append(f.guards, g)
	}
}

// registered returns the guards that the registry is known to have. One inside
// another checker is not known until it runs.
func (f *Fleet) registered() (guards []*guard) {
	for _, check := range f.reg.Checks() {
		if g, ok := check.Checker.(*guard); ok && g.fleet == f {
			guards = append(guards, g)
		}
	}
	return guards
}

// claim puts a guard that runs under a check's name into the reply, in the place of
// those that do not run.
func (f *Fleet) claim(g *guard, check health.Check) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	g.check = check.Name
	if g.check != "" {
		g.readiness = check.Probes&health.Readiness != 0
		g.groupOnly = check.GroupOnly
	}
	if slices.Contains(f.guards, g) {
		return nil
	}
	running := slices.DeleteFunc(slices.Clone(f.guards), func(other *guard) bool {
		_, found := f.reg.Result(other.check)
		isReplaced := other.check == g.check && other.name == g.name
		return !found || isReplaced
	})
	if err := g.fits(running); err != nil {
		return err
	}
	f.guards = append(running, g) //nolint:gocritic // running is a copy of f.guards.
	return nil
}
