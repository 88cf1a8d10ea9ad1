package otelhealth_test

// The tests with the real SDK are in the module internal/lab.

import (
	"fmt"

	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"

	"github.com/health/health"
	"github.com/health/health/otelhealth"
)

func Example() {
	// A program passes its SDK's providers, or otel.GetTracerProvider() and otel.GetMeterProvider().
	tracers, meters := tracenoop.NewTracerProvider(), metricnoop.NewMeterProvider()

	reg := health.New(health.Config{Hook: otelhealth.Hook(tracers)})
	defer reg.Close()
	metrics, err := otelhealth.Register(reg, meters)
	if err != nil {
		fmt.Println(err)
		return
	}
	reg.Start()
	fmt.Println(reg.IsReady(), metrics.Unregister())
	// Output: true <nil>
}
