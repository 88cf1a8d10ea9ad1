package health

// locked runs do under the registry's lock, then publishes whatever has changed.
// It is the only way to take the lock, so nobody sees half of a change and none
// is forgotten. With nothing to publish it costs a few comparisons.
//
// A function whose name ends in Locked must be called from do, and calls no
// user code.
func (r *Registry) locked(do func(now moment)) {
	r.mu.Lock()         //nolint:forbidigo // the one place
	defer r.mu.Unlock() //nolint:forbidigo // the one place
	now := r.clock.now()
	r.noticeFreezeLocked(now)
	do(now)
	r.endStartupLocked(now)
	moved := r.publishVerdictLocked()
	r.writeLogLocked(now)
	r.feedWatchersLocked(moved, now)
	r.armLocked(now)
}
