// Package httpfirst lets a gRPC server stop after the HTTP servers that it may be
// served through: GracefulStop cannot drain such a call, and cuts it or panics.
package httpfirst

import "context"

type key struct{}

// With returns a context for which [Wait] calls wait.
func With(ctx context.Context, wait func()) context.Context {
	return context.WithValue(ctx, key{}, wait)
}

// Wait returns when no call can come through an HTTP server, or ctx has ended.
// Outside a drain it returns at once.
func Wait(ctx context.Context) {
	if wait, ok := ctx.Value(key{}).(func()); ok {
		wait()
	}
}
