package kube

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/health/health"
	"github.com/health/health/kube/internal/watchdog"
)

// ErrLeaseLost is why [RunElection] returns when this replica has led, and could not keep the lease.
var ErrLeaseLost = errors.New("this replica has lost its lease")

// RunElection takes the place of leaderelection.RunOrDie. It registers two checks, starts the
// registry, and runs the election until ctx ends or the lease is lost.
//
//	lease   Liveness   this replica has not lost the lease
//	leader  Readiness  somebody leads; see [Lease]
//
// When the lease is lost, liveness fails at once and for good. That happens before any of
// the callbacks hears of the loss, so it does not matter what they cancel, or whether they return.
// The result then wraps [ErrLeaseLost].
//
// The end of ctx is a planned stop: the registry drains, and the result is nil. The process
// then has the five minutes of [health.Registry.Drain] to end.
//
// Register the checks for Startup first. A registry can have one election. For a mistake
// in cfg, RunElection changes nothing, and both logs and returns an error.
func RunElection(ctx context.Context, reg *health.Registry, cfg leaderelection.LeaderElectionConfig) error {
	if reg == nil {
		return errors.New("kube.RunElection needs a registry")
	}
	e, err := newElection(ctx, reg, cfg)
	if err != nil {
		// RunOrDie has no result, so a program that was converted from it may drop ours.
		reg.Logger().Error("kube.RunElection cannot run the election", "error", err)
		return fmt.Errorf("kube.RunElection: %w", err)
	}
	reg.Start()
	return e.run(ctx)
}

// An election stands between client-go's elector and the operator's callbacks, so that it
// hears first. It is also the checker that somebody leads.
type election struct {
	reg     *health.Registry
	cfg     leaderelection.LeaderElectionConfig // It is as the operator wrote it.
	elector *leaderelection.LeaderElector
	lease   *Lease // It is nil for a lock that is no LeaseLock.

	renewals *health.Heartbeat  // It is the checker "lease".
	endTerm  context.CancelFunc // It ends the context of OnStartedLeading.
	hasLed   atomic.Bool        // The elector has called OnStartedLeading.
}

// newElection sets up the elector, and registers the checks.
func newElection(
	ctx context.Context, reg *health.Registry, cfg leaderelection.LeaderElectionConfig,
) (*election, error) {
	e := &election{reg: reg, cfg: cfg}
	if lock, isLease := cfg.Lock.(*resourcelock.LeaseLock); isLease {
		// A standby may take 2.2 retry periods to see the last renewal, and as many to see it run out.
		e.lease = NewLease(lock, LeaseConfig{Margin: max(defaultMargin, 5*cfg.RetryPeriod)})
		if err := e.lease.Validate(); err != nil {
			return nil, err
		}
	}
	if _, err := leaderelection.NewLeaderElector(cfg); err != nil {
		return nil, err
	}

	// client-go gives up long before this limit. It is for an elector that is stuck.
	e.renewals = health.NewHeartbeat(cfg.LeaseDuration + cfg.RetryPeriod + defaultMargin)
	e.renewals.Standby()

	// The elector's own context for the leader would tell the operator of a loss before us.
	term, endTerm := context.WithCancel(ctx)
	e.endTerm = endTerm
	ours := cfg
	ours.Lock = beatingLock{cfg.Lock, e.renewals}
	ours.ReleaseOnCancel = false // The elector would keep the loss to itself while it tries.
	ours.Callbacks = leaderelection.LeaderCallbacks{
		OnStartedLeading: func(context.Context) {
			e.hasLed.Store(true)
			cfg.Callbacks.OnStartedLeading(term)
		},
		OnStoppedLeading: func() {},
		OnNewLeader:      e.onNewLeader,
	}
	var err error
	e.elector, err = leaderelection.NewLeaderElector(ours)
	if err == nil {
		err = reg.Register(
			health.Check{Name: "lease", Checker: e.renewals, Probes: health.Liveness},
			health.Check{Name: "leader", Checker: e},
		)
	}
	if err != nil {
		endTerm()
		return nil, err
	}
	return e, nil
}

func (e *election) run(ctx context.Context) error {
	if e.cfg.WatchDog != nil {
		e.cfg.WatchDog.SetLeaderElection(e.elector)
	}
	e.elector.Run(ctx)

	// The elector ends by itself only when it has lost the lease.
	var err error
	if ctx.Err() == nil || e.isDeposed() {
		err = e.lose()
	} else {
		e.reg.Drain()
		e.renewals.Standby()
	}
	e.endTerm()
	if e.cfg.ReleaseOnCancel && e.elector.IsLeader() {
		e.release(ctx)
	}
	e.cfg.Callbacks.OnStoppedLeading()
	return err
}

// onNewLeader runs beside the elector, and may be the first to learn of a loss.
func (e *election) onNewLeader(identity string) {
	if e.isDeposed() {
		_ = e.lose() // run returns the same error.
	}
	if e.cfg.Callbacks.OnNewLeader != nil {
		e.cfg.Callbacks.OnNewLeader(identity)
	}
}

// isDeposed reports whether this replica has led, and has since seen that the lease is not its own.
func (e *election) isDeposed() bool { return e.hasLed.Load() && !e.elector.IsLeader() }

// lose fails liveness for good, and returns the cause.
func (e *election) lose() error {
	cause := fmt.Sprintf("it could not be renewed within %v", e.cfg.RenewDeadline)
	if holder := e.elector.GetLeader(); holder != "" && holder != e.cfg.Lock.Identity() {
		cause = fmt.Sprintf("it is held by %q", holder)
	}
	err := fmt.Errorf("%w %s: %s", ErrLeaseLost, e.cfg.Lock.Describe(), cause)
	e.renewals.Abort(err)
	return err
}

// release gives the lease up, so that a standby need not wait for it to run out.
func (e *election) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), e.cfg.RenewDeadline)
	defer cancel()
	lock := e.cfg.Lock
	// A renewal that was cancelled may still reach the server, and causes a conflict.
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		held, _, err := lock.Get(ctx)
		if err != nil || held.HolderIdentity != lock.Identity() {
			return err
		}
		now := metav1.Now()
		return lock.Update(ctx, resourcelock.LeaderElectionRecord{
			LeaderTransitions:    held.LeaderTransitions,
			LeaseDurationSeconds: 1, // The server accepts no less.
			AcquireTime:          now,
			RenewTime:            now,
		})
	})
	if err != nil {
		e.reg.Logger().Warn("the lease was not released, so a standby must wait for it to run out",
			"lease", lock.Describe(), "error", err)
	}
}

// Check reports whether somebody leads. Only a LeaseLock can be read without disturbing
// the elector. Of any other, we know whether the elector has seen a holder.
func (e *election) Check(ctx context.Context) error {
	if e.lease != nil {
		return e.lease.Check(ctx)
	}
	if e.elector.GetLeader() == "" {
		return watchdog.Because("nobody leads", "nobody leads: no holder of %s has been seen", e.cfg.Lock.Describe())
	}
	return nil
}

func (e *election) standsBy() bool { return !e.hasLed.Load() }

// A beatingLock beats whenever the elector has acquired or renewed the lease.
type beatingLock struct {
	resourcelock.Interface
	renewals *health.Heartbeat
}

func (l beatingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.beatUnless(l.Interface.Create(ctx, record))
}

func (l beatingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.beatUnless(l.Interface.Update(ctx, record))
}

func (l beatingLock) beatUnless(err error) error {
	if err == nil {
		l.renewals.Beat()
	}
	return err
}
