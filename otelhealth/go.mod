module github.com/health/health/otelhealth

go 1.25.0

// For work in this repository. Users get the version that is required below.
replace github.com/health/health => ../

require (
	github.com/health/health v0.0.0-20261231042239-d00ef551854e
	go.opentelemetry.io/otel v1.34.0
	go.opentelemetry.io/otel/metric v1.34.0
	go.opentelemetry.io/otel/trace v1.34.0
)

require (
	github.com/hashicorp/errwrap v1.0.0 // indirect
	github.com/hashicorp/go-multierror v1.1.1 // indirect
)
