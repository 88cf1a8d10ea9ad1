// Package otelhealth exposes a registry to OpenTelemetry: [Register] for metrics,
// and [Hook] for a span round each attempt. It uses only the API, so the program
// brings the SDK. No attribute holds error text.
//
// It is a module of its own, and so costs other users of the library nothing.
package otelhealth

import (
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/health/health"
)

const (
	scope     = "github.com/health/health/otelhealth"
	checkName = attribute.Key("health.check.name")
	groupName = attribute.Key("health.group.name")
	reasonKey = attribute.Key("health.check.reason")
)

// Register makes the provider observe reg, until the registration is undone. A
// collection reads the registry, and runs no check. attrs are added to every
// point, to tell two registries apart.
//
// As OpenTelemetry has it for states, each x.status is 1 for the present value of
// the attribute x.state, and 0 for the others. An SDK keeps only 2,000 points of an
// instrument by default. So where the zeros would not fit they are left out, and trouble
// comes first, with GroupOnly checks, such as models, after all others.
//
//	health.probe.status          by health.probe.name: pass, fail
//	health.group.status          by health.group.name: pass, fail
//	health.maintenance.status    on, off
//	health.check.status          by health.check.name: pending, pass, warn, fail
//	health.check.mode.status     likewise: enforce, observe, off
//	health.check.up              1 while what is checked is known to work, else 0
//	health.check.reason          1, by health.check.reason; absent while the check gives none
//	health.check.grace.limit     s
//	health.check.grace.left      s
//	health.check.last_pass.time  s since 1970; absent before the first pass
//	health.check.duration        s, of the last attempt
//	health.check.attempts
//	health.check.failures
func Register(
	reg *health.Registry, provider metric.MeterProvider, attrs ...attribute.KeyValue,
) (metric.Registration, error) {
	if reg == nil || provider == nil {
		return nil, errors.New("otelhealth: Register needs a registry and a provider, such as otel.GetMeterProvider()")
	}
	b := builder{meter: provider.Meter(scope)}
	// Where a name becomes one of promhealth's, the description is the same too, or a
	// Prometheus registry that has both would refuse every scrape.
	in := &instruments{
		reg:         reg,
		common:      metric.WithAttributes(attrs...),
		probe:       b.state("health.probe", "Whether the probe passes.", "pass", "fail"),
		group:       b.state("health.group", "Whether the group is ready.", "pass", "fail"),
		maintenance: b.state("health.maintenance", "Whether the replica is in maintenance.", "on", "off"),
		status: b.state("health.check", "1 for the check's present status.",
			"pending", "pass", "warn", "fail"),
		mode: b.state("health.check.mode", "The mode in force.", "enforce", "observe", "off"),
		up: b.gauge("health.check.up", "",
			"Whether what is checked is known to work; an excused or tolerated failure is 0."),
		reason: b.gauge("health.check.reason", "", "1 for the reason of the present failure or warning."),
		grace:  b.gauge("health.check.grace.limit", "s", "Length of the grace window."),
		graceLeft: b.gauge("health.check.grace.left", "s",
			"Grace left: all of it while passing, and 0 once failed."),
		lastPass: b.gauge("health.check.last_pass.time", "s",
			"When the check last passed, since the Unix epoch."),
		duration: b.gauge("health.check.duration", "s", "How long the last attempt took."),
		attempts: b.counter("health.check.attempts", "Attempts that have ended."),
		failures: b.counter("health.check.failures", "Attempts that failed, even if tolerated or excused."),
	}
	if b.err != nil {
		return nil, b.err
	}
	return b.meter.RegisterCallback(in.observe, b.all...)
}

type instruments struct {
	reg    *health.Registry
	common metric.ObserveOption

	probe, group, maintenance, status, mode state
	grace, graceLeft, lastPass, duration    metric.Float64ObservableGauge
	up, reason                              metric.Float64ObservableGauge
	attempts, failures                      metric.Int64ObservableCounter
}

// A state is an instrument with a point for each of its values.
type state struct {
	counter metric.Int64ObservableUpDownCounter
	key     attribute.Key
	values  []string
}

// A builder makes instruments, and collects them and their errors.
type builder struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (b *builder) keep(instrument metric.Observable, err error) {
	b.all = append(b.all, instrument)
	b.err = errors.Join(b.err, err)
}

func (b *builder) state(name, description string, values ...string) state {
	counter, err := b.meter.Int64ObservableUpDownCounter(name+".status",
		metric.WithUnit("1"), metric.WithDescription(description))
	b.keep(counter, err)
	return state{counter, attribute.Key(name + ".state"), values}
}

func (b *builder) gauge(name, unit, description string) metric.Float64ObservableGauge {
	gauge, err := b.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	b.keep(gauge, err)
	return gauge
}

func (b *builder) counter(name, description string) metric.Int64ObservableCounter {
	counter, err := b.meter.Int64ObservableCounter(name,
		metric.WithUnit("{attempt}"), metric.WithDescription(description))
	b.keep(counter, err)
	return counter
}
