// Package reload steers a running registry through files, one for each variable.
// A Kubernetes ConfigMap or downward-API volume has that form, and so has this:
//
//	echo observe > /etc/health/HEALTH_DB_MODE
//	echo true > /etc/health/HEALTH_MAINTENANCE
//
// The files become the layer of [health.Registry.Override], which a program that
// uses this package should not call itself. A file that is empty, or is no
// variable of the registry's, is ignored.
package reload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/logqueue"
)

// Config configures a [Reloader]. The zero value reads nothing.
type Config struct {
	// Dirs are the directories to read; a later one wins. One that does not exist
	// is empty, and the log names it.
	Dirs []string

	// Interval is the pause between two readings. Zero means 2s.
	Interval time.Duration
}

// A Reloader keeps a registry's variables as the files have them. It is also a
// checker, which warns while they cannot be applied.
type Reloader struct {
	reg     *health.Registry
	cfg     Config
	log     logqueue.Queue
	running atomic.Bool
	problem atomic.Pointer[error] // nil while the files are in force

	// Run owns these.
	applied map[string]string
	sources map[string]bool // the files that had a value at the last look
	missing map[string]bool // the directories that did not exist at the last look
}

// New reads the files and applies them. Call it before the registry's Start, so
// that a replica in maintenance is not ready for a moment after a restart. A bad
// value is an error here, as it would be in the environment.
func New(reg *health.Registry, cfg Config) (*Reloader, error) {
	err := checkkit.ValidateDuration("reload: Config.Interval", cfg.Interval)
	if reg == nil {
		err = errors.Join(err, errors.New("reload: the registry is nil"))
	}
	if slices.Contains(cfg.Dirs, "") {
		err = errors.Join(err, errors.New("reload: Config.Dirs holds an empty path"))
	}
	if err != nil {
		return nil, err
	}
	cfg.Dirs = slices.Clone(cfg.Dirs)
	cfg.Interval = cmp.Or(cfg.Interval, 2*time.Second)
	r := &Reloader{reg: reg, cfg: cfg, log: logqueue.Queue{Logger: reg.Logger()}, missing: map[string]bool{}}
	if err := r.apply(); err != nil {
		// Whoever looks into a crash loop searches the log for the same words as in a running pod.
		r.log.Add(slog.LevelError, "health variable files cannot be applied: the process cannot start", err)
		r.log.Flush()
		return nil, fmt.Errorf("reload: %w", err)
	}
	return r, nil
}

// Run follows the files until ctx ends or the registry is closed, and returns the
// context's error or [health.ErrClosed]. While a value is bad, the last good set
// stays in force, and the registry's log says so once.
// It may be called again once it has returned.
func (r *Reloader) Run(ctx context.Context) error {
	if r.running.Swap(true) {
		return errors.New("reload: Run is already running")
	}
	defer r.running.Store(false)
	tick := time.Tick(r.cfg.Interval)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
		err := r.apply()
		if r.reg.IsClosed() {
			return health.ErrClosed
		}
		r.report(err)
	}
}

// Check returns a warning while Run is not running, or the files cannot be applied.
func (r *Reloader) Check(context.Context) error {
	// Run may be about to begin, so it gets a quarter of a second.
	for try := 0; try < 50 && !r.running.Load(); try++ {
		time.Sleep(5 * time.Millisecond)
	}
	if !r.running.Load() && !r.reg.IsDraining() {
		err := errors.New("the files are not followed: call Reloader.Run")
		return health.Degraded(health.WithReason(err, "not running"))
	}
	if problem := r.problem.Load(); problem != nil {
		err := fmt.Errorf("the last good variables stay in force: %w", *problem)
		return health.Degraded(health.WithReason(err, "bad variables"))
	}
	return nil
}

// rewriteTime is ample for a program that has emptied or deleted a file, or its
// directory, to write it again.
const rewriteTime = 100 * time.Millisecond

// apply reads the files, and gives the registry their variables if those have changed.
// It believes that a variable is gone only after a second look.
func (r *Reloader) apply() error {
	vars, lost, err := r.read()
	for looks := 1; lost && looks < 5; looks++ {
		time.Sleep(rewriteTime)
		vars, lost, err = r.read()
	}
	r.reportMissingDirs()
	if err != nil {
		return err
	}
	if r.applied != nil && maps.Equal(vars, r.applied) {
		return nil
	}
	if err := r.reg.Override(vars); err != nil {
		return err
	}
	r.applied = vars
	return nil
}

// read returns the variables, and whether a file that gave one now gives none.
func (r *Reloader) read() (vars map[string]string, lost bool, _ error) {
	vars = map[string]string{}
	sources := map[string]bool{}
	for _, dir := range r.cfg.Dirs {
		files, err := readDir(dir)
		if err != nil {
			return nil, false, err
		}
		for name, value := range files {
			// The downward API writes an empty file for an annotation that is not set.
			if !isEmpty(value) {
				vars[name] = value
				sources[filepath.Join(dir, name)] = true
			}
		}
	}
	for path := range r.sources {
		lost = lost || !sources[path]
	}
	r.sources = sources
	return vars, lost, nil
}

// reportMissingDirs logs each directory that does not exist, once for each time that it is gone.
func (r *Reloader) reportMissingDirs() {
	for _, dir := range r.cfg.Dirs {
		_, err := os.Stat(dir)
		missing := errors.Is(err, fs.ErrNotExist)
		if missing && !r.missing[dir] {
			r.log.Add(slog.LevelWarn,
				"health variable directory does not exist, so no file in it can have an effect",
				nil, "dir", checkkit.Line(dir, 256))
		}
		r.missing[dir] = missing
	}
}

// report keeps the result of a reading for Check, and logs it if it differs from the last.
func (r *Reloader) report(err error) {
	if err == nil {
		before := r.problem.Swap(nil)
		if before != nil {
			r.log.Add(slog.LevelInfo, "health variable files apply again", nil)
		}
		return
	}
	before := r.problem.Swap(&err)
	if before == nil || fmt.Sprint(*before) != fmt.Sprint(err) {
		r.log.Add(slog.LevelWarn, "health variable files cannot be applied: the last good set stays", err)
	}
}
