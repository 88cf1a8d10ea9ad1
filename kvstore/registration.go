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

	mu      sync.Mutex
	wish    wish
	passed  bool          // the check has, at least once
	problem error         // of the last round
	next    chan struct{} // closed at the end of the next round to begin
}

// A wish is what is asked of the record.
type wish struct {
	value string
	reg   *health.Registry // nil until an attempt has shown it
	grace time.Duration
}

const (
	ttlMargin   = 15 * time.Second // for the renewal before an outage, and for reconnecting after it
	renewalGap  = 2 * time.Second  // at most
	retryGap    = 250 * time.Millisecond
	firstLook   = 250 * time.Millisecond // that Run waits for the first attempt
	roundLimit  = 3 * time.Second
	partingWait = 2 * time.Second
)

// NewRegistration returns a registration that does nothing until it is run.
func NewRegistration(client *clientv3.Client, cfg RegistrationConfig) *Registration {
	return &Registration{
		client: client,
		cfg:    cfg,
		wish:   wish{value: cfg.Value},
		nudge:  make(chan struct{}, 1),
		next:   make(chan struct{}),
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
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingWait)
		defer cancel()
		_ = k.withdraw(ctx) // or else its lease runs out
		k.renewer.hangUp()
	}()

	// The first pause lets an attempt show the registry, so that a replica which starts
	// in maintenance is not announced for a moment.
	pause, withdrawn := firstLook, false
	for {
		if err := r.rest(ctx, pause, withdrawn); err != nil {
			return err
		}
		pause, withdrawn = r.round(ctx, k)
	}
}

// rest returns nil when the next round is due, as it is at once if the record is no
// longer to be as withdrawn as it was.
func (r *Registration) rest(ctx context.Context, pause time.Duration, withdrawn bool) error {
	for due := time.After(pause); ctx.Err() == nil; {
		var moved <-chan struct{}
		w := r.wished()
		if w.reg != nil {
			moved = w.reg.Changed()
		}
		if withdrawn != (w.withdrawn() != nil) {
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
	w, done := r.wish, r.next
	r.next = make(chan struct{})
	r.mu.Unlock()
	defer close(done)

	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	ttl := w.grace + ttlMargin
	if r.cfg.TTL >= max(w.grace, 1) {
		ttl = r.cfg.TTL
	}
	var err error
	withdrawn = w.withdrawn() != nil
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

// withdrawn returns why there is to be no record, or nil.
func (w wish) withdrawn() error {
	switch {
	case w.reg != nil && w.reg.IsDraining():
		return health.ErrDraining
	case w.reg != nil && w.reg.IsInMaintenance():
		return health.ErrMaintenance
	}
	return nil
}
