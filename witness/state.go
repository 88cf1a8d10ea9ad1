package witness

import (
	"cmp"
	"os"
	"slices"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// A state is what a replica tells the view of the fleet. It holds reasons, and no error's text.
type state struct {
	Host    string    `json:"host"`
	Version string    `json:"version,omitempty"`
	Stage   string    `json:"stage,omitempty"` // This is that of the life cycle, if that holds it back.
	Checks  []trouble `json:"checks,omitempty"`
	More    int       `json:"more,omitempty"` // This many checks in trouble are left out.
}

// A trouble is a check that does not plainly pass.
type trouble struct {
	Name     string `json:"name"`
	Status   string `json:"status"`
	Reason   string `json:"reason,omitempty"`
	Detail   string `json:"detail,omitempty"`
	Observed bool   `json:"observed,omitempty"`
}

const (
	maxTroubles   = 8
	maxDetailLine = 300

	// stateLife is how long a state is used again, since making one takes a look at every check.
	stateLife = time.Second
)

type knownState struct {
	*state
	made time.Time
}

func (f *Fleet) state() *state {
	if known := f.known.Load(); known != nil && time.Since(known.made) < stateLife {
		return known.state
	}
	s := &state{Version: f.cfg.Version, Stage: stageOf(f.reg)}
	s.Host, _ = os.Hostname() // The address will do without it.

	details := map[string]string{}
	for _, g := range f.snapshots(time.Now()) {
		details[g.check] = cmp.Or(details[g.check], checkkit.Line(g.told.Detail, maxDetailLine))
	}
	results := f.reg.Report(health.Readiness | health.Liveness | health.Startup).Checks
	results = slices.DeleteFunc(results, func(res health.Result) bool {
		return res.Status == health.Pass || res.Mode == health.Off
	})
	slices.SortStableFunc(results, func(a, b health.Result) int { return cmp.Compare(rankOf(a), rankOf(b)) })
	s.More = max(len(results)-maxTroubles, 0)
	for _, res := range results[:len(results)-s.More] {
		s.Checks = append(s.Checks, trouble{
			Name:     res.Name,
			Status:   res.Status.String(),
			Reason:   res.Reason,
			Detail:   details[res.Name],
			Observed: res.Mode == health.Observe,
		})
	}
	f.known.Store(&knownState{s, time.Now()})
	return s
}

func stageOf(reg *health.Registry) string {
	switch {
	case reg.IsDraining():
		return "draining"
	case reg.IsInMaintenance():
		return "in maintenance"
	case !reg.IsLive():
		return "not live"
	case !reg.IsStarted():
		return "starting"
	default:
		return ""
	}
}

// rankOf is lower for a check that the reader should see sooner.
func rankOf(res health.Result) int {
	rank := [...]int{health.Fail: 0, health.Warn: 1, health.Pending: 2}[res.Status]
	if holdsNothingBack := res.GroupOnly || res.Mode == health.Observe; holdsNothingBack {
		rank += 3
	}
	return rank
}
