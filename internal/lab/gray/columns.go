package gray

import (
	"context"
	"net/http"
)

// A Column is one way to protect the clients.
type Column struct {
	Name string

	// UsesService has the replicas built on package service.
	UsesService bool

	// Readiness makes the probe's handler for a replica that is not. Nil means one that always passes.
	Readiness func(pingDatabase func(context.Context) error) http.Handler

	// UsesHAProxy puts HAProxy in the place of the balancer of connections.
	UsesHAProxy bool

	// ServiceConfig has a gRPC client connect to every ready replica, and balance its calls so.
	ServiceConfig string
}

// NoCheck is the column in which readiness passes whenever the process answers.
func NoCheck() Column { return Column{Name: "no check"} }

// Us is the column of this library.
func Us() Column { return Column{Name: "this library", UsesService: true} }

// HAProxy is the column in which HAProxy picks a replica for each request, and watches the answers.
func HAProxy() Column { return Column{Name: "HAProxy", UsesHAProxy: true} }

// OutlierDetection is the column of grpc-go's policy. The program must import google.golang.org/grpc/xds.
//
// The times are the defaults. The rest is fitted to this fleet, in which the defaults would eject
// nobody: they want five hosts, and one of four is never 1.9 deviations from the mean. A front end
// also makes too few calls for the default volume.
func OutlierDetection() Column {
	return Column{Name: "outlier detection", ServiceConfig: `{"loadBalancingConfig": [{"outlier_detection_experimental": {
		"maxEjectionPercent": 25,
		"successRateEjection": {"minimumHosts": 3, "stdevFactor": 1500},
		"failurePercentageEjection": {"minimumHosts": 3, "enforcementPercentage": 100, "requestVolume": 20},
		"childPolicy": [{"round_robin": {}}]
	}}]}`}
}

// Applies reports whether the column has anything to offer in the cell.
func (c Cell) Applies() bool {
	switch {
	case c.Row.OnlyClient != "" && c.Client != c.Row.OnlyClient:
		return false
	case c.Row.Bodies && c.Client == GRPC: // Its calls always have one.
		return false
	case c.Column.UsesHAProxy: // It judges by the HTTP status, which is 200 for a failed gRPC call.
		return c.Client != GRPC && !c.Row.TwoTiers
	case c.Column.ServiceConfig != "":
		return c.Client == GRPC || c.Row.TwoTiers
	default:
		return true
	}
}
