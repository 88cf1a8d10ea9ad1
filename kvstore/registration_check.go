package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Check reads the record. If that has gone, or has an old value, it gives Run the
// rest of the attempt to write it again.
func (r *Registration) Check(ctx context.Context) error {
	if err := r.Validate(); err != nil {
		return err
	}
	reg, check := health.FromContext(ctx)
	if reg != nil {
		r.noteRegistry(reg, check.Grace)
	}
	r.mu.Lock()
	passed := r.passed
	r.mu.Unlock()

	tooShort := r.validateTTL(check.Grace)
	if tooShort != nil && !passed {
		return tooShort
	}
	err := r.look(ctx)
	needsMending := isAny(err, ErrRecordMissing, ErrRecordReplaced, ErrRecordOutdated)
	if needsMending && r.wished().whyWithdrawn() == nil {
		err = r.awaitMending(ctx, err)
	}
	if err != nil && !errors.Is(err, ErrRecordOutdated) {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.passed = true
	if err != nil {
		// Peers still find this replica, and whatever keeps etcd from writing holds for them too.
		return health.Degraded(health.WithReason(err, health.ReasonOf(ErrRecordOutdated)))
	}
	// Whoever raises the grace of a running fleet must not take it out by that.
	return health.Degraded(tooShort)
}

// noteRegistry tells Run which registry the check is in, and with what grace.
func (r *Registration) noteRegistry(reg *health.Registry, grace time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if reg == r.wish.reg && grace == r.wish.grace {
		return
	}
	r.wish.reg = reg
	r.wish.grace = grace
	signal(r.nudge)
}

func (r *Registration) validateTTL(grace time.Duration) error {
	if r.cfg.TTL == 0 || r.cfg.TTL >= grace {
		return nil
	}
	err := fmt.Errorf("kvstore: RegistrationConfig.TTL is %v, below the check's grace of %v, so an outage that is "+
		"tolerated would cost the record; raise it, or leave it out", r.cfg.TTL, grace)
	return health.WithReason(err, "TTL is below the grace")
}

// look returns how the record in etcd differs from the wish, or nil.
func (r *Registration) look(ctx context.Context) error {
	w := r.wished()
	key := r.cfg.Key
	if why := w.whyWithdrawn(); why != nil {
		return r.lookWhileWithdrawn(ctx, why)
	}
	return readRecord(ctx, r.client, key, func(kvs []*mvccpb.KeyValue) error {
		switch {
		case len(kvs) == 0:
			return fmt.Errorf("%w: etcd has no %q", ErrRecordMissing, key)
		case !r.claim.covers(kvs[0]):
			return fmt.Errorf("%w: %q is somebody else's; does another process have the same key?",
				ErrRecordReplaced, key)
		case string(kvs[0].Value) != w.value:
			return fmt.Errorf("%w: %q does not say what was last set", ErrRecordOutdated, key)
		}
		return nil
	})
}

// lookWhileWithdrawn returns the check's failure while there is to be no record.
func (r *Registration) lookWhileWithdrawn(ctx context.Context, why error) error {
	if err := reachesQuorum(ctx, r.client, r.cfg.Key); err != nil {
		return err
	}
	if problem := r.lastProblem(); problem != nil {
		err := fmt.Errorf("this replica's record may still be there (%w): %w", why, problem)
		return health.Excused(health.WithReason(err, "record is not withdrawn"))
	}
	err := fmt.Errorf("%w: it is withdrawn: %w", ErrRecordMissing, why)
	return health.Excused(health.WithReason(err, "record is withdrawn"))
}

// awaitMending has Run make a round, and returns the result after it.
func (r *Registration) awaitMending(ctx context.Context, found error) error {
	finished := r.awaitRound(ctx)
	if !r.running.Load() {
		return fmt.Errorf("%w; Registration.Run is not running", found)
	}
	if problem := r.lastProblem(); problem != nil {
		return fmt.Errorf("%w; %w", problem, found)
	}
	err := r.look(ctx)
	if finished && errors.Is(err, ErrRecordOutdated) {
		return nil // etcd takes our writes, and the value has only been set again since
	}
	return err
}

// awaitRound asks Run for a round, and reports whether that ended with time left for a read.
func (r *Registration) awaitRound(ctx context.Context) (finished bool) {
	r.mu.Lock()
	done := r.nextRoundDone
	signal(r.nudge)
	r.mu.Unlock()
	select {
	case <-done:
		return true
	case <-time.After(checkkit.TimeLeft(ctx) * 2 / 3):
	case <-ctx.Done():
	}
	return false
}

func (r *Registration) lastProblem() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problem
}
