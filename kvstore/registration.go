package kvstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// RegistrationConfig configures a [Registration]. Key is required.
type RegistrationConfig struct {
	// Key is where this replica announces itself, and Value what it says there.
	Key, Value string

	// TTL is how long the record outlives the last renewal, in whole seconds. It must
	// not be below the check's Grace. Zero means 15s more than that, so that an outage
	// which is tolerated costs no record.
	TTL time.Duration
}

// A Registration keeps this replica's record in etcd, and is a checker that it is
// there. Call [Registration.Run] on a goroutine, and register the Registration.
//
// It writes the record under a lease, renews that, and writes the record again when
// it has gone: expired, deleted, or lost in a wipe or a restore. At its start it
// takes the key over from an earlier process. After that it leaves a record that is
// not its own alone, so two processes never fight.
//
// It withdraws the record when the registry drains or goes into maintenance; the
// check's failure is then excused. It learns of the registry, and of the grace, at
// its check's first attempt.
//
// Its errors wrap [ErrRecordMissing], [ErrRecordReplaced], or one of the causes that
// a [Checker] gives. While etcd holds the record but refuses its latest value, as when
// it is full, the check warns with [ErrRecordOutdated].
type Registration struct {
	client  *clientv3.Client
	cfg     RegistrationConfig
	running atomic.Bool
	nudge   chan struct{} // asks Run for a round
	claim   claim

	mu            sync.Mutex
	wish          wish
	passed        bool          // The check has passed at least once.
	problem       error         // why the last round failed, or nil
	nextRoundDone chan struct{} // closed at the end of the next round to begin
}

// A wish is what is asked of the record.
type wish struct {
	value string
	reg   *health.Registry // nil until an attempt has shown it
	grace time.Duration
}

const (
	// ttlMargin is what the default TTL adds to the grace. It covers the time since the
	// last renewal before an outage, and the time to reconnect after it.
	ttlMargin = 15 * time.Second

	// renewalGap is the longest pause between two rounds.
	renewalGap = 2 * time.Second

	// retryGap is the pause after a round that could not reach etcd.
	retryGap = 250 * time.Millisecond

	// firstAttemptWait is how long Run waits for the check's first attempt before it writes.
	firstAttemptWait = 250 * time.Millisecond

	// roundLimit is the longest that a round may take.
	roundLimit = 3 * time.Second

	// withdrawalLimit is how long Run tries to withdraw the record as it returns.
	withdrawalLimit = 2 * time.Second
)

// NewRegistration returns a registration that does nothing until it is run.
func NewRegistration(client *clientv3.Client, cfg RegistrationConfig) *Registration {
	return &Registration{
		client:        client,
		cfg:           cfg,
		wish:          wish{value: cfg.Value},
		nudge:         make(chan struct{}, 1),
		nextRoundDone: make(chan struct{}),
	}
}

// Validate reports every mistake in the configuration.
func (r *Registration) Validate() error {
	errs := []error{validateClient(r.client), checkkit.ValidateDuration("kvstore: RegistrationConfig.TTL", r.cfg.TTL)}
	if r.cfg.Key == "" {
		errs = append(errs, errors.New("kvstore: RegistrationConfig.Key is empty"))
	}
	return errors.Join(errs...)
}

// SetValue changes what the record says, as when a model has been loaded. Run
// writes it at once. If etcd refuses, the old value stays and the check warns.
func (r *Registration) SetValue(value string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wish.value = value
	signal(r.nudge)
}

// Run keeps the record until ctx ends or the client is closed, and returns which.
// It then withdraws the record, for which it waits 2s at most. It recovers from
// every other error by itself, and Check reports them. It may be called again once
// it has returned.
func (r *Registration) Run(ctx context.Context) error {
	if err := r.Validate(); err != nil {
		return err
	}
	if r.running.Swap(true) {
		return errors.New("kvstore: the registration is already running")
	}
	defer r.running.Store(false)
	k := &keeper{client: r.client, key: r.cfg.Key, claim: &r.claim, renewer: renewer{client: r.client}}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawalLimit)
		defer cancel()
		_ = k.withdraw(ctx) // If this fails, the record goes when its lease runs out.
		k.renewer.hangUp()
	}()

	// The first pause lets an attempt show the registry, so that a replica which starts
	// in maintenance is not announced for a moment.
	pause := firstAttemptWait
	withdrawn := false
	for {
		if err := r.rest(ctx, pause, withdrawn); err != nil {
			return err
		}
		pause, withdrawn = r.round(ctx, k)
	}
}

// rest waits until the next round is due, and returns nil. withdrawn says whether the last
// round was to withdraw the record. When that changes, the next round is due at once.
func (r *Registration) rest(ctx context.Context, pause time.Duration, withdrawn bool) error {
	due := time.After(pause)
	for ctx.Err() == nil {
		var moved <-chan struct{}
		w := r.wished()
		if w.reg != nil {
			moved = w.reg.Changed()
		}
		withdrawnNow := w.whyWithdrawn() != nil
		if withdrawnNow != withdrawn {
			return nil
		}
		select {
		case <-r.client.Ctx().Done():
			return ErrClientClosed
		case <-r.nudge:
			return nil
		case <-due:
			return nil
		case <-moved:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (r *Registration) wished() wish {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wish
}

// round brings the record into line with the wish. It returns the pause before the
// next, and whether the record was to be withdrawn.
func (r *Registration) round(ctx context.Context, k *keeper) (pause time.Duration, withdrawn bool) {
	r.mu.Lock()
	w := r.wish
	done := r.nextRoundDone
	r.nextRoundDone = make(chan struct{})
	r.mu.Unlock()
	defer close(done)

	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	ttl := w.grace + ttlMargin
	if r.cfg.TTL > 0 && r.cfg.TTL >= w.grace {
		ttl = r.cfg.TTL
	}
	var err error
	withdrawn = w.whyWithdrawn() != nil
	if withdrawn {
		err = k.withdraw(ctx)
	} else {
		err = k.keep(ctx, w.value, ttl)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.problem = err
	if isAny(err, ErrUnreachable, ErrNoQuorum, ErrTimeout) {
		return retryGap, withdrawn
	}
	return min(renewalGap, max(ttl/3, retryGap)), withdrawn
}

// whyWithdrawn returns why there is to be no record, or nil.
func (w wish) whyWithdrawn() error {
	switch {
	case w.reg != nil && w.reg.IsDraining():
		return health.ErrDraining
	case w.reg != nil && w.reg.IsInMaintenance():
		return health.ErrMaintenance
	}
	return nil
}
