package sqlprobe

import (
	"fmt"
	"sync"
	"time"

	"github.com/health/health"
)

const (
	// refusalPause follows a refused login, since a server may lock an account that fails often.
	refusalPause = time.Minute

	// firstDoubtPause follows an error that may or may not be a refused login. It triples
	// with each further one, up to refusalPause.
	firstDoubtPause = 10 * time.Second

	// trialInterval is the time between trial logins while the pool's connections work.
	trialInterval = 2 * time.Minute

	// quickTrialInterval replaces it after a trial has failed in a way that locks no account.
	quickTrialInterval = 15 * time.Second

	// After a refused trial the pause doubles from the first of these to the second. An
	// application that lives on its open connections does not log in at all.
	firstRefusedTrialPause   = 5 * time.Minute
	longestRefusedTrialPause = time.Hour
)

// logins remembers how logins have gone, and so when the next is due. It is safe for
// concurrent use.
type logins struct {
	mu sync.Mutex

	refusal      error // It is the latest refusal, and stands until refusedUntil.
	refusedUntil time.Time
	doubtPause   time.Duration

	nextTrial  time.Time // It is zero before the first pass.
	trialPause time.Duration
	warning    error // It is why the last trial failed.
}

// note records a failure. If that may be a refused login, it returns it marked with the
// pause that must follow; otherwise it returns it as it is.
func (l *logins) note(err error) error {
	found := faultIn(err)
	if !found.mayBeRefusal() {
		return err
	}
	l.mu.Lock()
	pause := refusalPause
	if found.mayBeLogin && found.cause != badCredentials {
		l.doubtPause = min(max(3*l.doubtPause, firstDoubtPause), refusalPause)
		pause = l.doubtPause
	}
	l.refusal = err
	l.refusedUntil = time.Now().Add(pause)
	l.mu.Unlock()

	if !found.mayBeLogin {
		return err
	}
	return health.RetryAfter(err, pause)
}

// recentRefusal returns the refusal whose pause has not ended, or nil.
func (l *logins) recentRefusal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().Before(l.refusedUntil) {
		return l.refusal
	}
	return nil
}

// passed records a pass. If that was on a new connection, logins work again.
func (l *logins) passed(isNew bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doubtPause = 0
	if isNew {
		l.refusedUntil = time.Time{}
		l.trialPause = 0
		l.warning = nil
	}
	if isNew || l.nextTrial.IsZero() {
		l.nextTrial = time.Now().Add(trialInterval)
	}
}

// claimTrial reports whether a trial login is due. It says so to one caller only.
func (l *logins) claimTrial() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if now.Before(l.nextTrial) || now.Before(l.refusedUntil) {
		return false
	}
	l.nextTrial = now.Add(trialInterval)
	return true
}

// trialFailed records why a trial login has failed while the pool's connections work.
func (l *logins) trialFailed(err error) {
	found := faultIn(err)
	if found.cause == serverFull { // The pool may be as large as its role's limit.
		return
	}
	warning := health.Degraded(noNewConnection(err))
	l.mu.Lock()
	defer l.mu.Unlock()
	pause := quickTrialInterval
	if found.mayBeLogin {
		l.trialPause = min(max(2*l.trialPause, firstRefusedTrialPause), longestRefusedTrialPause)
		pause = l.trialPause
	}
	l.warning = warning
	l.nextTrial = time.Now().Add(pause)
}

// trialWarning returns a warning if the last trial login has failed, or else nil.
func (l *logins) trialWarning() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.warning
}

func noNewConnection(err error) error { return fmt.Errorf("open connections work, but: %w", err) }
