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

// A term is what a lease says. It has no holder if the lease is missing or released.
type term struct {
	holder   string
	renewed  int64 // by the holder's clock
	duration time.Duration
}

// sightings are what the attempts so far add up to. The times are by our clock,
// and leave out those in which the lease could not be read.
type sightings struct {
	term
	lasts   time.Duration // of the last term that had a holder; zero if none had
	read    time.Time     // when the lease last was
	unread  bool          // an attempt has failed since
	refused time.Time     // since when it has been, or zero
	failure error         // the last verdict, if it was one
	since   time.Time     // when the term was first seen
	deposed time.Time     // since when this replica leads without being the holder, or zero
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
	now, err := l.read(ctx)
	if errors.Is(err, health.ErrPanic) {
		return err
	}
	refused := watchdog.IsRefusal(err)
	if err != nil {
		err = watchdog.Because(watchdog.CannotTell, "cannot tell whether anybody leads: %w", err)
	}
	l.mu.Lock()
	if err != nil {
		err = l.seen.judgeSilence(err, refused, l.margin())
	} else {
		l.seen.note(now, leading && now.holder != l.lock.Identity())
		err = l.judge(l.seen, leading)
	}
	l.seen.failure = nil
	if health.OutcomeOf(err).Fails() {
		l.seen.failure = err
	}
	l.mu.Unlock()
	return err
}

const defaultMargin = 30 * time.Second

func (l *Lease) margin() time.Duration { return cmp.Or(l.cfg.Margin, defaultMargin) }

func (l *Lease) judge(seen sightings, leading bool) error {
	state := fmt.Sprintf("the lease %s has no holder", l.lock.Describe())
	if seen.holder != "" {
		state = fmt.Sprintf("the lease %s is held by %q", l.lock.Describe(), seen.holder)
	}
	overdue := time.Since(seen.since) - seen.duration
	switch {
	case !seen.deposed.IsZero():
		return watchdog.WarnUntil(time.Since(seen.deposed) > l.margin(), watchdog.Because("lease is lost", "this replica still leads, but %s", state))
	case seen.holder != "" && overdue <= 0:
		return nil
	case leading:
		return watchdog.WarnUntil(overdue > l.margin(), watchdog.Because("lease is lost", "this replica still leads, but has let the lease %s run out", l.lock.Describe()))
	case seen.holder != "":
		state += ", which has let it run out"
	}
	// A standby may look only once in 2.2 retry periods, and a long lease has long ones.
	late := overdue > cmp.Or(l.cfg.Margin, max(l.margin(), 2*seen.lasts)) || seen.lasts == 0
	return watchdog.Incurable{Err: watchdog.WarnUntil(late, watchdog.Because("nobody leads", "nobody leads: %s; if this lasts, see that the replicas may create and update it", state))}
}

func (l *Lease) read(ctx context.Context) (term, error) {
	ctx, cancel := watchdog.ForRequest(ctx)
	defer cancel()
	// Not lock.Get, which would change the version that the election updates.
	leases := l.lock.Client.Leases(l.lock.LeaseMeta.Namespace)
	var lease *coordinationv1.Lease
	err := l.requests.Do(ctx, func(ctx context.Context) (err error) {
		lease, err = leases.Get(ctx, l.lock.LeaseMeta.Name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return term{}, nil
	} else if err != nil {
		return term{}, err
	}
	record := resourcelock.LeaseSpecToLeaderElectionRecord(&lease.Spec)
	if record.HolderIdentity == "" {
		return term{}, nil
	}
	return term{record.HolderIdentity, record.RenewTime.UnixMicro(), time.Duration(record.LeaseDurationSeconds) * time.Second}, nil
}

func (s *sightings) note(now term, deposed bool) {
	if gap := time.Since(s.read); s.unread && !s.read.IsZero() {
		s.since = s.since.Add(gap)
		if !s.deposed.IsZero() {
			s.deposed = s.deposed.Add(gap)
		}
	}
	s.read, s.unread, s.refused = time.Now(), false, time.Time{}
	if s.term != now || s.since.IsZero() {
		s.term, s.since = now, s.read
	}
	if now.holder != "" {
		s.lasts = max(now.duration, time.Second)
	}
	if !deposed {
		s.deposed = time.Time{}
	} else if s.deposed.IsZero() {
		s.deposed = s.read
	}
}

func (s *sightings) judgeSilence(err error, refused bool, margin time.Duration) error {
	if s.unread = true; refused && s.refused.IsZero() {
		s.refused = time.Now()
	}
	switch {
	case s.failure != nil && (!refused || !errors.As(s.failure, new(watchdog.Incurable))):
		return s.failure
	case s.lasts == 0 || s.failure != nil || refused && time.Since(s.refused) > margin:
		return watchdog.Incurable{Err: err}
	}
	return health.Degraded(err)
}
