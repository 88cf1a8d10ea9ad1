package otelhealth

import (
	"cmp"
	"context"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/health/health"
)

// This file reads the registry for one collection. An SDK drops the points that come after
// its limit, so the order matters: trouble comes first.

// sdkLimit is how many points of one instrument an SDK keeps by default.
const sdkLimit = 2000

// A collection gives points to an observer.
type collection struct {
	*instruments
	observer metric.Observer
	zeros    bool // A state has a point of 0 for each value that is not the present one.
}

func (in *instruments) observe(_ context.Context, observer metric.Observer) error {
	groups := in.reg.Groups()
	checks := in.reg.Report(health.Readiness | health.Liveness | health.Startup).Checks

	// The replica has few points of its own, so their zeros always fit.
	c := collection{instruments: in, observer: observer, zeros: true}
	c.observeReplica()

	c.zeros = len(checks)*len(in.status.values) < sdkLimit && len(groups)*len(in.group.values) < sdkLimit
	c.observeGroups(groups)
	slices.SortStableFunc(checks, func(a, b health.Result) int { return cmp.Compare(rank(&a), rank(&b)) })
	for i := range checks {
		c.observeCheck(&checks[i])
	}
	return nil
}

func (c collection) observeReplica() {
	c.observeProbe(health.Readiness, c.reg.IsReady())
	c.observeProbe(health.Liveness, c.reg.IsLive())
	c.observeProbe(health.Startup, c.reg.IsStarted())
	maintenance := "off"
	if c.reg.IsInMaintenance() {
		maintenance = "on"
	}
	c.observeState(c.maintenance, maintenance)
}

func (c collection) observeProbe(probe health.Probe, passes bool) {
	verdict := "fail"
	if passes {
		verdict = "pass"
	}
	c.observeState(c.probe, verdict, attribute.String("health.probe.name", probe.String()))
}

// observeGroups begins with the groups that are not ready.
func (c collection) observeGroups(groups []*health.Group) {
	var ready []*health.Group
	for _, group := range groups {
		if group.IsReady() {
			ready = append(ready, group)
		} else {
			c.observeState(c.group, "fail", groupName.String(group.Name()))
		}
	}
	for _, group := range ready {
		c.observeState(c.group, "pass", groupName.String(group.Name()))
	}
}

func (c collection) observeCheck(res *health.Result) {
	name := checkName.String(res.Name)
	c.observeState(c.status, res.Status.String(), name)
	c.observeState(c.mode, res.Mode.String(), name)

	check := metric.WithAttributes(name)
	var up float64
	if res.Up() {
		up = 1
	}
	c.observer.ObserveFloat64(c.up, up, c.common, check)
	if res.Reason != "" {
		c.observer.ObserveFloat64(c.reason, 1, c.common, metric.WithAttributes(name, reasonKey.String(res.Reason)))
	}
	c.observer.ObserveFloat64(c.grace, res.Grace.Seconds(), c.common, check)
	c.observer.ObserveFloat64(c.graceLeft, res.GraceLeft().Seconds(), c.common, check)
	c.observer.ObserveFloat64(c.duration, res.Duration.Seconds(), c.common, check)
	if !res.LastPass.IsZero() {
		c.observer.ObserveFloat64(c.lastPass, float64(res.LastPass.UnixMilli())/1000, c.common, check)
	}
	c.observer.ObserveInt64(c.attempts, int64(res.Attempts), c.common, check)
	c.observer.ObserveInt64(c.failures, int64(res.Failures), c.common, check)
}

// observeState gives the points of a state. subject says whose state it is.
func (c collection) observeState(s state, present string, subject ...attribute.KeyValue) {
	for _, value := range s.values {
		var point int64
		if value == present {
			point = 1
		} else if !c.zeros {
			continue
		}
		attrs := metric.WithAttributes(append(subject, s.key.String(value))...)
		c.observer.ObserveInt64(s.counter, point, c.common, attrs)
	}
}

// statusRanks puts the statuses in order, from the worst.
var statusRanks = [...]int{health.Fail: 0, health.Warn: 1, health.Pending: 2, health.Pass: 3}

// rank returns a check's place in a collection. The lower it is, the more it matters that the check shows.
func rank(res *health.Result) int {
	if res.GroupOnly {
		return len(statusRanks) + statusRanks[res.Status]
	}
	return statusRanks[res.Status]
}
