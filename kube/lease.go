package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/health/health"
)

// LeaseConfig configures a [Lease]. The zero value works.
type LeaseConfig struct {
	// Leading reports whether this replica counts itself the leader: true from
	// OnStartedLeading until it is fit to stand by again. Nil means that the
	// checker asks only whether somebody leads.
	Leading func() bool

	// Margin is how long a change of leader may take. It must exceed the
	// election's RenewDeadline. Zero means 30s.
	Margin time.Duration
}

// A Lease is a checker that somebody leads, and that this replica does not lead
// without the lease. Register it twice, on Readiness and on Liveness. A standby
// passes both. It is safe for concurrent use.
//
// An attempt gets the lease, which the election may do already. It never writes,
// and compares no clocks: a lease is renewed if it is seen to change.
//
// It fails when this replica has been Leading for Margin without the lease, or
// has let it run out for that long. It fails every probe but Liveness until it has
// seen a holder, when the lease has run out for Margin, and when it may not read
// it. Otherwise a server that cannot be reached is a warning.
type Lease struct {
	lock *resourcelock.LeaseLock
	cfg  LeaseConfig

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
// and begin anew after an attempt without an answer.
type sightings struct {
	term
	everHeld bool
	since    time.Time // when the term was first seen
	deposed  time.Time // since when this replica leads without being the holder, or zero
}

// NewLease returns a checker for the election that uses lock. It takes the client,
// name and identity from the lock, and does not disturb it.
func NewLease(lock *resourcelock.LeaseLock, cfg LeaseConfig) *Lease {
	cfg.Margin = cmp.Or(cfg.Margin, 30*time.Second)
	return &Lease{lock: lock, cfg: cfg}
}

// Validate reports an incomplete lock, or a wrong Margin.
func (l *Lease) Validate() error {
	switch {
	case l.lock == nil || l.lock.Client == nil:
		return errors.New("kube.NewLease needs a lock with a Client")
	case l.lock.LeaseMeta.Namespace == "" || l.lock.LeaseMeta.Name == "":
		return fmt.Errorf("kube.NewLease needs a lock with a namespace and a name, not %q", l.lock.Describe())
	case l.cfg.Leading != nil && l.lock.Identity() == "":
		return errors.New("Leading needs a lock with an Identity")
	}
	return validDuration("Margin", l.cfg.Margin)
}

// Check reports whether the election is in order.
func (l *Lease) Check(ctx context.Context) error {
	if err := l.Validate(); err != nil {
		return err
	}
	leading := l.cfg.Leading != nil && l.cfg.Leading()
	now, err := l.read(ctx)
	if err != nil {
		err = because(cannotTell, "cannot tell whether anybody leads: %w", err)
		if everHeld := l.noteSilence(); everHeld && !isRefusal(err) {
			return health.Degraded(err)
		}
		return incurable(ctx, err)
	}
	seen := l.note(now, leading && now.holder != l.lock.Identity())

	state := fmt.Sprintf("the lease %s has no holder", l.lock.Describe())
	if seen.holder != "" {
		state = fmt.Sprintf("the lease %s is held by %q", l.lock.Describe(), seen.holder)
	}
	overdue := time.Since(seen.since) - seen.duration
	switch {
	case !seen.deposed.IsZero():
		return warnUntil(time.Since(seen.deposed) > l.cfg.Margin, because("lease is lost", "this replica still leads, but %s", state))
	case seen.holder != "" && overdue <= 0:
		return nil
	case leading:
		return warnUntil(overdue > l.cfg.Margin, because("lease is lost", "this replica still leads, but has let the lease %s run out", l.lock.Describe()))
	case seen.holder != "":
		state += ", which has let it run out"
	}
	return incurable(ctx, warnUntil(overdue > l.cfg.Margin || !seen.everHeld,
		because("nobody leads", "nobody leads: %s; if this lasts, see that the replicas may create and update it", state)))
}

func warnUntil(late bool, err error) error {
	if late {
		return err
	}
	return health.Degraded(err)
}

func (l *Lease) read(ctx context.Context) (term, error) {
	ctx, cancel := impatient(ctx)
	defer cancel()
	// Not lock.Get, which would change the version that the election updates.
	lease, err := l.lock.Client.Leases(l.lock.LeaseMeta.Namespace).Get(ctx, l.lock.LeaseMeta.Name, metav1.GetOptions{})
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

func (l *Lease) note(now term, deposed bool) sightings {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.seen
	if s.term != now || s.since.IsZero() {
		s.term, s.since = now, time.Now()
	}
	s.everHeld = s.everHeld || now.holder != ""
	if !deposed {
		s.deposed = time.Time{}
	} else if s.deposed.IsZero() {
		s.deposed = time.Now()
	}
	return *s
}

func (l *Lease) noteSilence() (everHeld bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen = sightings{everHeld: l.seen.everHeld}
	return l.seen.everHeld
}
