package telemetry

import (
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/otelhealth"
	"github.com/health/health/promhealth"
)

func failing(t *testing.T) *health.Registry {
	var db health.Gate
	db.Shut(health.WithReason(assert.AnError, "down"))
	return healthtest.New(t, health.Check{Name: "db", Checker: &db})
}

// exported returns a Prometheus registry that gets OpenTelemetry's metrics.
func exported(t *testing.T, reg *health.Registry) *prometheus.Registry {
	metrics := prometheus.NewRegistry()
	_, err := reg.Group("reads", "db")
	require.NoError(t, err)
	reader, err := exporter.New(exporter.WithRegisterer(metrics))
	require.NoError(t, err)
	_, err = otelhealth.Register(reg, metric.NewMeterProvider(metric.WithReader(reader)))
	require.NoError(t, err)
	return metrics
}

func TestBothKindsOfMetricsFitInOnePrometheusRegistry(t *testing.T) {
	reg := failing(t)
	metrics := exported(t, reg)
	require.NoError(t, metrics.Register(promhealth.New(reg)))

	families, err := metrics.Gather()
	require.NoError(t, err)
	points := map[string]int{}
	for _, family := range families {
		points[family.GetName()] = len(family.GetMetric())
	}
	assert.Equal(t, 2, points["health_check_up"], points)
}
