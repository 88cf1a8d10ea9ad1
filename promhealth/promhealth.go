// Package promhealth exposes a registry to Prometheus. A scrape reads the
// registry, and runs no check. No label holds error text.
//
//	health_probe_passing{probe}                       1 or 0
//	health_group_ready{group}                         1 or 0
//	health_maintenance                                1 or 0
//	health_check_up{check}                            1 while what is checked is known to work, else 0
//	health_check_reason{check,reason}                 1; absent while the check gives no reason
//	health_check_status{check,status}                 1 for the present status, else 0
//	health_check_mode{check,mode}                     1 for the mode in force, else 0
//	health_check_grace_seconds{check}
//	health_check_grace_left_seconds{check}
//	health_check_last_pass_timestamp_seconds{check}
//	health_check_duration_seconds{check}
//	health_check_attempts_total{check}
//	health_check_failures_total{check}
//
// The file alerts.yml in this package holds alert rules for them.
package promhealth

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/health/health"
)

// New returns a collector for reg. To expose two registries, give each a label
// with [prometheus.WrapRegistererWith].
func New(reg *health.Registry) prometheus.Collector {
	perCheck := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("health_check_"+name, help, append([]string{"check"}, labels...), nil)
	}
	return &collector{
		reg:         reg,
		passing:     prometheus.NewDesc("health_probe_passing", "Whether the probe passes.", []string{"probe"}, nil),
		group:       prometheus.NewDesc("health_group_ready", "Whether the group is ready.", []string{"group"}, nil),
		maintenance: prometheus.NewDesc("health_maintenance", "Whether the replica is in maintenance.", nil, nil),
		up: perCheck("up",
			"Whether what is checked is known to work; an excused or tolerated failure is 0."),
		reason: perCheck("reason", "1 for the reason of the present failure or warning.", "reason"),
		status: perCheck("status", "1 for the check's present status.", "status"),
		mode:   perCheck("mode", "1 for the mode in force.", "mode"),
		figures: []figure{
			{
				desc:  perCheck("grace_seconds", "Length of the grace window."),
				kind:  prometheus.GaugeValue,
				value: func(r *health.Result) float64 { return r.Grace.Seconds() },
			},
			{
				desc:  perCheck("grace_left_seconds", "Grace left: all of it while passing, and 0 once failed."),
				kind:  prometheus.GaugeValue,
				value: func(r *health.Result) float64 { return r.GraceLeft().Seconds() },
			},
			{
				desc:  perCheck("last_pass_timestamp_seconds", "When the check last passed; 0 if it never has."),
				kind:  prometheus.GaugeValue,
				value: lastPass,
			},
			{
				desc:  perCheck("duration_seconds", "How long the last attempt took."),
				kind:  prometheus.GaugeValue,
				value: func(r *health.Result) float64 { return r.Duration.Seconds() },
			},
			{
				desc:  perCheck("attempts_total", "Attempts that have ended."),
				kind:  prometheus.CounterValue,
				value: func(r *health.Result) float64 { return float64(r.Attempts) },
			},
			{
				desc:  perCheck("failures_total", "Attempts that failed, even if tolerated or excused."),
				kind:  prometheus.CounterValue,
				value: func(r *health.Result) float64 { return float64(r.Failures) },
			},
		},
	}
}

type collector struct {
	reg                   *health.Registry
	passing, status, mode *prometheus.Desc
	group, maintenance    *prometheus.Desc
	up, reason            *prometheus.Desc
	figures               []figure
}

// A figure is a metric with one value for each check.
type figure struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*health.Result) float64
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	if c.reg == nil {
		ch <- prometheus.NewInvalidDesc(errors.New("promhealth: the registry is nil"))
	}
	ch <- c.passing
	ch <- c.group
	ch <- c.maintenance
	ch <- c.up
	ch <- c.reason
	ch <- c.status
	ch <- c.mode
	for _, f := range c.figures {
		ch <- f.desc
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	ch <- flag(c.passing, c.reg.IsReady(), health.Readiness.String())
	ch <- flag(c.passing, c.reg.IsLive(), health.Liveness.String())
	ch <- flag(c.passing, c.reg.IsStarted(), health.Startup.String())
	for _, group := range c.reg.Groups() {
		ch <- flag(c.group, group.IsReady(), group.Name())
	}
	ch <- flag(c.maintenance, c.reg.IsInMaintenance())
	report := c.reg.Report(health.Readiness | health.Liveness | health.Startup)
	for i := range report.Checks {
		c.collectCheck(ch, &report.Checks[i])
	}
}

func (c *collector) collectCheck(ch chan<- prometheus.Metric, res *health.Result) {
	ch <- flag(c.up, res.Up(), res.Name)
	if res.Reason != "" {
		ch <- flag(c.reason, true, res.Name, res.Reason)
	}
	for _, status := range []health.Status{health.Pending, health.Pass, health.Warn, health.Fail} {
		ch <- flag(c.status, status == res.Status, res.Name, status.String())
	}
	for _, mode := range []health.Mode{health.Enforce, health.Observe, health.Off} {
		ch <- flag(c.mode, mode == res.Mode, res.Name, mode.String())
	}
	for _, f := range c.figures {
		ch <- prometheus.MustNewConstMetric(f.desc, f.kind, f.value(res), res.Name)
	}
}

// flag returns a gauge that is 1 or 0.
func flag(desc *prometheus.Desc, on bool, labels ...string) prometheus.Metric {
	value := 0.0
	if on {
		value = 1
	}
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

func lastPass(r *health.Result) float64 {
	if r.LastPass.IsZero() {
		return 0
	}
	return float64(r.LastPass.UnixMilli()) / 1000
}
