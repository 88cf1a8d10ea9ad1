package drain

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/health/health/internal/validate"
)

// Config configures a [Drainer]. The zero value suits Kubernetes' default
// termination grace period of 30s.
//
// On a platform that kills the process sooner or later than that, set the variable
// HEALTH_KILL_AFTER to its limit, such as 10s. The timings that are zero here then
// follow from it, and so do those that would not fit.
type Config struct {
	// Delay is the least time to keep serving: as long as the slowest load
	// balancer takes to notice. Zero means 5s.
	Delay time.Duration

	// Quiet is how long no request must arrive, after Delay. Zero means 2s.
	Quiet time.Duration

	// Timeout limits the shutdown. Its last fifth is kept for running requests to
	// finish, so Delay and Quiet must fit in the rest. If recent requests have needed
	// longer, the wait for quiet leaves them that. Zero means 25s.
	Timeout time.Duration

	// IsProbe tells the requests that do not restart the quiet period. It gets a gRPC
	// call as a POST to the method's full name. Nil means those of well-known probers,
	// and reads of well-known paths, such as /readyz and /metrics. Whatever it says, a
	// request is a probe if it reaches one of this library's health handlers.
	IsProbe func(*http.Request) bool
}

// defaultKillAfter is Kubernetes' default termination grace period.
const defaultKillAfter = 30 * time.Second

// timingsFor returns the timings that suit a platform which kills the process that
// long after the signal. They leave a sixth of the time, and 5s at most, for the
// program to clean up.
func timingsFor(killAfter time.Duration) Config {
	short := min(killAfter, defaultKillAfter)
	return Config{Delay: short / 6, Quiet: short / 15, Timeout: killAfter - short/6}
}

// orElse takes each timing that is zero from defaults.
func (cfg Config) orElse(defaults Config) Config {
	cfg.Delay = cmp.Or(cfg.Delay, defaults.Delay)
	cfg.Quiet = cmp.Or(cfg.Quiet, defaults.Quiet)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaults.Timeout)
	return cfg
}

// fittedTo returns the timings for a platform's limit, and reports whether one that
// cfg sets had to be replaced.
func (cfg Config) fittedTo(killAfter time.Duration) (_ Config, replaced bool) {
	suitable := timingsFor(killAfter)
	cfg = cfg.orElse(suitable)
	if cfg.Timeout > suitable.Timeout {
		cfg.Timeout = suitable.Timeout
		replaced = true
	}
	if !cfg.waitFits() {
		cfg.Delay = min(cfg.Delay, cfg.Timeout/5)
		cfg.Quiet = min(cfg.Quiet, cfg.Timeout*2/25)
		replaced = true
	}
	return cfg, replaced
}

// mistakes reports what is wrong with each timing by itself.
func (cfg Config) mistakes() error {
	return errors.Join(
		validate.Duration("drain: Config.Delay", cfg.Delay),
		validate.Duration("drain: Config.Quiet", cfg.Quiet),
		validate.Duration("drain: Config.Timeout", cfg.Timeout),
	)
}

// misfit reports timings that do not go together.
func (cfg Config) misfit() error {
	if cfg.waitFits() {
		return nil
	}
	return fmt.Errorf("drain: Delay %v and Quiet %v do not fit in four fifths of Timeout %v",
		cfg.Delay, cfg.Quiet, cfg.Timeout)
}

func (cfg Config) waitFits() bool { return cfg.Delay <= cfg.longestWait()-cfg.Quiet }

// longestWait is the most time that is spent waiting for the clients to leave.
func (cfg Config) longestWait() time.Duration { return cfg.Timeout - cfg.Timeout/5 }

// moment is long enough for a server that is stopping to tell its clients.
func (cfg Config) moment() time.Duration { return min(500*time.Millisecond, cfg.Timeout/50) }

// partingTime is the most that the last two stages may take together.
const partingTime = 3 * time.Second

// overtime is how long after Timeout the last two stages may end. Without it, one stuck
// request would leave no time to withdraw this replica's record.
func (cfg Config) overtime() time.Duration { return min(partingTime, cfg.Timeout/8) }
