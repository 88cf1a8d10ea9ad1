package witness

import (
	"cmp"
	"os"
	"slices"

	"github.com/health/health"
)

// A state is what a replica tells the view of the fleet: reasons, and no error's text.
type state struct {
	Host   string    `json:"host"`
	Stage  string    `json:"stage,omitempty"` // of the life cycle, if that holds it back
	Checks []trouble `json:"checks,omitempty"`
	More   int       `json:"more,omitempty"` // checks in trouble that are left out
}

type trouble struct {
	Name     string `json:"name"`
	Status   string `json:"status"`
	Reason   string `json:"reason,omitempty"`
	Observed bool   `json:"observed,omitempty"`
}

const maxTroubles = 8

// A knownState holds until the registry changes.
type knownState struct {
	*state
	changed <-chan struct{}
}

func (f *Fleet) state() *state {
	if known := f.known.Load(); known != nil {
		select {
		case <-known.changed:
		default:
			return known.state
		}
	}
	changed, s := f.reg.Changed(), new(state)
	s.Host, _ = os.Hostname() // the address will do
	switch {
	case f.reg.IsDraining():
		s.Stage = "draining"
	case f.reg.IsInMaintenance():
		s.Stage = "in maintenance"
	case !f.reg.IsLive():
		s.Stage = "not live"
	case !f.reg.IsStarted():
		s.Stage = "starting"
	}
	checks := slices.DeleteFunc(f.reg.Report(health.Readiness|health.Liveness|health.Startup).Checks, func(res health.Result) bool {
		return res.Status == health.Pass || res.Mode == health.Off
	})
	calm := func(res health.Result) int {
		rank := [...]int{health.Fail: 0, health.Warn: 1, health.Pending: 2}[res.Status]
		if res.GroupOnly || res.Mode == health.Observe {
			rank += 3
		}
		return rank
	}
	slices.SortStableFunc(checks, func(a, b health.Result) int { return cmp.Compare(calm(a), calm(b)) })
	s.More = max(len(checks)-maxTroubles, 0)
	for _, res := range checks[:len(checks)-s.More] {
		s.Checks = append(s.Checks, trouble{res.Name, res.Status.String(), res.Reason, res.Mode == health.Observe})
	}
	f.known.Store(&knownState{s, changed})
	return s
}
