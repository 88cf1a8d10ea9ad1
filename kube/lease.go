package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/kube/internal/watchdog"
)

// LeaseConfig configures a [Lease]. The zero value works.
type LeaseConfig struct {
	// Leading reports whether this replica counts itself the leader: true from
	// OnStartedLeading until it is fit to stand by again. Nil means that the
	// checker asks only whether somebody leads.
	Leading func() bool

	// Margin is how long a change of leader may take. It must exceed the
	// election's RenewDeadline. Zero means 30s; or, while nobody leads, twice the
	// lease's duration if that is more.
	Margin time.Duration
}

// A Lease is a checker that somebody leads, and that this replica does not lead
// without the lease. Register it twice, on Readiness and on Liveness. A standby
// passes both. It is safe for concurrent use.
//
// Most operators want [RunElection], which sets it up, and hears of a lost lease at once.
// A Lease of your own is for an election that a framework runs, or for a replica that
// stands by again after a loss.
//
// An attempt gets the lease, which the election may do already. It never writes,
// and compares no clocks: a lease is renewed if it is seen to change.
//
// It fails when this replica has been Leading for Margin without the lease, or
// has let it run out for that long. It fails every probe but Liveness until it has
// seen a holder, when the lease has run out for Margin, and when it has been refused
// for that long. A server that cannot be reached is a warning, and erases nothing.
type Lease struct {
	lock *resourcelock.LeaseLock
	cfg  LeaseConfig

	attempts watchdog.Attempts
	requests watchdog.Calls

	mu   sync.Mutex
	seen sightings
}

// NewLease returns a checker for the election that uses lock. It takes the client,
// name and identity from the lock, and does not disturb it.
func NewLease(lock *resourcelock.LeaseLock, cfg LeaseConfig) *Lease {
	return &Lease{lock: lock, cfg: cfg}
}

// Validate reports every mistake in the arguments of NewLease.
func (l *Lease) Validate() error {
	var err error
	switch {
	case l.lock == nil || l.lock.Client == nil:
		err = errors.New("the lease needs a lock with a Client")
	case l.lock.LeaseMeta.Namespace == "" || l.lock.LeaseMeta.Name == "":
		err = fmt.Errorf("the lease needs a lock with a namespace and a name, not %q", l.lock.Describe())
	}
	if l.cfg.Leading != nil && l.lock != nil && l.lock.Identity() == "" {
		err = errors.Join(err, errors.New("kube.NewLease with Leading needs a lock with an Identity"))
	}
	return errors.Join(err, checkkit.ValidateWait("Margin", l.cfg.Margin))
}

// Check reports whether the election is in order.
func (l *Lease) Check(ctx context.Context) error {
	if err := l.Validate(); err != nil {
		return err
	}
	return l.attempts.Run(ctx, l.check)
}

func (l *Lease) standsBy() bool { return l.cfg.Leading == nil || !l.cfg.Leading() }

func (l *Lease) check(ctx context.Context) error {
	leading := !l.standsBy()
	present, err := l.read(ctx)
	if errors.Is(err, health.ErrPanic) {
		return err
	}
	refused := watchdog.IsRefusal(err)
	if err != nil {
		err = watchdog.Because(watchdog.CannotTell, "cannot tell whether anybody leads: %w", err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	var verdict error
	if err != nil {
		l.seen.noteSilence(refused)
		verdict = l.seen.judgeSilence(err, refused, l.margin())
	} else {
		deposed := leading && present.holder != l.lock.Identity()
		l.seen.noteTerm(present, deposed)
		verdict = l.judgeLocked(leading)
	}
	l.seen.noteVerdict(verdict)
	return verdict
}

const defaultMargin = 30 * time.Second

func (l *Lease) margin() time.Duration { return cmp.Or(l.cfg.Margin, defaultMargin) }

// judgeLocked returns the verdict on a lease that has just been read.
func (l *Lease) judgeLocked(leading bool) error {
	seen := &l.seen
	state := fmt.Sprintf("the lease %s has no holder", l.lock.Describe())
	if seen.holder != "" {
		state = fmt.Sprintf("the lease %s is held by %q", l.lock.Describe(), seen.holder)
	}
	overdue := time.Since(seen.termSince) - seen.duration
	switch {
	case !seen.deposedSince.IsZero():
		err := watchdog.Because("lease is lost", "this replica still leads, but %s", state)
		return watchdog.WarnUntil(time.Since(seen.deposedSince) > l.margin(), err)
	case seen.holder != "" && overdue <= 0:
		return nil
	case leading:
		err := watchdog.Because("lease is lost",
			"this replica still leads, but has let the lease %s run out", l.lock.Describe())
		return watchdog.WarnUntil(overdue > l.margin(), err)
	}

	if seen.holder != "" {
		state += ", which has let it run out"
	}
	err := watchdog.Because("nobody leads",
		"nobody leads: %s; if this lasts, see that the replicas may create and update it", state)
	// A standby may look only once in 2.2 retry periods, and a long lease has long ones.
	margin := cmp.Or(l.cfg.Margin, max(defaultMargin, 2*seen.heldDuration))
	late := overdue > margin || !seen.hasHadHolder()
	return watchdog.Incurable{Err: watchdog.WarnUntil(late, err)}
}

// read gets the lease from the API server.
func (l *Lease) read(ctx context.Context) (term, error) {
	ctx, cancel := watchdog.ForRequest(ctx)
	defer cancel()
	// We do not call lock.Get, which would change the version that the election updates.
	leases := l.lock.Client.Leases(l.lock.LeaseMeta.Namespace)
	var lease *coordinationv1.Lease
	err := l.requests.Do(ctx, func(ctx context.Context) (err error) {
		lease, err = leases.Get(ctx, l.lock.LeaseMeta.Name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return term{}, nil
	}
	if err != nil {
		return term{}, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	if record.HolderIdentity == "" {
		return term{}, nil
	}
	return term{
		holder:   record.HolderIdentity,
		renewed:  record.RenewTime.UnixMicro(),
		duration: time.Duration(record.LeaseDurationSeconds) * time.Second,
	}, nil
}
