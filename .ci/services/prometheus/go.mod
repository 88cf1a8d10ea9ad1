// A service as it is before it adds the library. The install check tidies it.
module service

go 1.25.0

require (
	github.com/prometheus/client_golang v1.20.5
	github.com/prometheus/common v0.55.0
)
