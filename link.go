package health

import (
	"context"
	"time"
)

// A link leads back to an entry from outside the registry. It is also the
// context that the entry's calls descend from, so that a Heartbeat finds it even
// through a checker that wraps it.
type link struct {
	reg   *Registry
	entry *entry
}

type linkKey struct{}

var _ context.Context = (*link)(nil)

func (*link) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*link) Done() <-chan struct{}       { return nil }
func (*link) Err() error                  { return nil }

func (l *link) Value(key any) any {
	if key == (linkKey{}) {
		return l
	}
	return nil
}

// FromContext returns the registry that is calling a checker with ctx, and the
// check as it is in force. The registry is nil if ctx comes from none.
func FromContext(ctx context.Context) (reg *Registry, check Check) {
	l, ok := ctx.Value(linkKey{}).(*link)
	if !ok {
		return nil, check
	}
	l.reg.locked(func(moment) { check = l.entry.Check })
	return l.reg, check
}
