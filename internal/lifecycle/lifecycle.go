// Package lifecycle tells a registry's own state from the errors of its checks.
package lifecycle

import (
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/health/health"
)

// Leaving reports whether reg is draining or closed.
func Leaving(reg *health.Registry) bool { return has(reg, health.ErrDraining, health.ErrClosed) }

// Closed reports whether reg is closed.
func Closed(reg *health.Registry) bool { return has(reg, health.ErrClosed) }

// has looks at the top level only: errors.Is would also find a sentinel that
// some checker returned, from another registry.
func has(reg *health.Registry, sentinels ...error) bool {
	all, _ := reg.Err(health.Readiness).(*multierror.Error) //nolint:errorlint // Err promises this type
	return slices.ContainsFunc(all.WrappedErrors(), func(err error) bool { return slices.Contains(sentinels, err) })
}
