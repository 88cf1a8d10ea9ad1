package reload_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/reload"
)

func Example() {
	dir, err := os.MkdirTemp("", "health") // in a pod, a volume
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	_ = os.WriteFile(filepath.Join(dir, "HEALTH_MAINTENANCE"), []byte("true\n"), 0o600)

	reg := health.New(health.Config{})
	defer reg.Close()
	files, err := reload.New(reg, reload.Config{Dirs: []string{dir}})
	if err != nil {
		fmt.Println(err)
		return
	}
	go func() { _ = files.Run(context.Background()) }() // until Close
	reg.Start()
	fmt.Println(reg.Err(health.Readiness))
	// Output: registry in maintenance
}

type files = map[string]string

func write(t testing.TB, dir string, all files) {
	require.NoError(t, os.MkdirAll(dir, 0o700))
	for name, value := range all {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(value), 0o600))
	}
}

// project updates a volume in the kubelet's way, step by step.
func project(t testing.TB, volume string, version int, all files) {
	name, data := fmt.Sprint("..2026_01_01_00_00_00.", version), filepath.Join(volume, "..data")
	old, _ := os.Readlink(data)
	write(t, filepath.Join(volume, name), all)
	require.NoError(t, os.Symlink(name, data+"_tmp"))
	require.NoError(t, os.Rename(data+"_tmp", data))
	for key := range all {
		_ = os.Symlink(filepath.Join("..data", key), filepath.Join(volume, key)) // fails if it is there
	}
	if old != "" {
		require.NoError(t, os.RemoveAll(filepath.Join(volume, old)))
	}
}

type logged struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logged) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logged) count(s string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), s)
}

// follow returns a registry with a failing check "db", which follows the directories.
func follow(t *testing.T, dirs ...string) (*health.Registry, *reload.Reloader, *logged) {
	out := new(logged)
	reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.NewTextHandler(out, nil))}, health.Check{Name: "db", Checker: new(health.Gate)})
	r, err := reload.New(reg, reload.Config{Dirs: dirs})
	require.NoError(t, err)
	go func() { assert.ErrorIs(t, r.Run(t.Context()), context.Canceled) }()
	time.Sleep(time.Second) // so that a test looks between two readings
	return reg, r, out
}

func db(reg *health.Registry) health.Result {
	res, _ := reg.Result("db")
	return res
}

func TestALaterDirectoryWinsAndAnEmptyFileDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet, pod := t.TempDir(), filepath.Join(t.TempDir(), "not yet there")
		project(t, fleet, 1, files{"HEALTH_DB_MODE": "observe", "app.yaml": strings.Repeat("x", 8<<20), "PORT": "80"})
		reg, _, out := follow(t, fleet, pod)
		assert.True(t, reg.IsReady())
		for _, step := range []struct {
			files files
			mode  health.Mode
			ready bool
		}{
			{files{"HEALTH_DB_MODE": "", "HEALTH_MAINTENANCE": "", ".HEALTH_DB_MODE.swp": "x", "HEALTH_DB_MODE~": "x"}, health.Observe, true},
			{files{"HEALTH_DB_MODE": "\ufeff\"Off\"\r\n"}, health.Off, true},
			{files{"HEALTH_MAINTENANCE": "true"}, health.Off, false},
			{files{"HEALTH_DB_MODE": "\n", "HEALTH_MAINTENANCE": ""}, health.Observe, true},
		} {
			write(t, pod, step.files)
			time.Sleep(2 * time.Second)
			assert.Equal(t, step.mode, db(reg).Mode, step.files)
			assert.Equal(t, step.ready, reg.IsReady(), step.files)
		}
		project(t, fleet, 2, nil)
		time.Sleep(2 * time.Second)
		assert.Equal(t, health.Enforce, db(reg).Mode)
		assert.Zero(t, out.count("matches no check"))
	})
}

func TestAfterABadValueTheLastGoodSetStays(t *testing.T) {
	for want, value := range map[string]string{"soon": "soon", "more than 1 KiB": "5" + strings.Repeat(" ", 1<<20)} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			write(t, dir, files{"HEALTH_DB_MODE": "observe"})
			reg, r, out := follow(t, dir)
			write(t, dir, files{"HEALTH_DB_MODE": "off", "HEALTH_DB_GRACE": value})
			time.Sleep(time.Minute)
			assert.Equal(t, health.Observe, db(reg).Mode)
			assert.Equal(t, health.OutcomeDegraded, health.OutcomeOf(r.Check(t.Context())))
			assert.ErrorContains(t, r.Check(t.Context()), want)
			assert.Equal(t, 1, out.count("HEALTH_DB_GRACE"))
			_, err := reload.New(reg, reload.Config{Dirs: []string{dir}})
			assert.ErrorContains(t, err, "HEALTH_DB_GRACE")

			require.NoError(t, os.Remove(filepath.Join(dir, "HEALTH_DB_GRACE")))
			time.Sleep(2 * time.Second)
			assert.Equal(t, health.Off, db(reg).Mode)
			assert.NoError(t, r.Check(t.Context()))
		})
	}
}

func TestAFileThatIsBeingRewrittenIsNotUnsetMeanwhile(t *testing.T) {
	for name, remove := range map[string]func(dir string) error{
		"emptied":               func(dir string) error { return os.Truncate(filepath.Join(dir, "HEALTH_MAINTENANCE"), 0) },
		"deleted":               func(dir string) error { return os.Remove(filepath.Join(dir, "HEALTH_MAINTENANCE")) },
		"its directory deleted": os.RemoveAll,
	} {
		synctest.Test(t, func(t *testing.T) {
			fleet, pod := t.TempDir(), t.TempDir()
			write(t, fleet, files{"HEALTH_MAINTENANCE": "off"})
			write(t, pod, files{"HEALTH_MAINTENANCE": "on"})
			reg, _, out := follow(t, fleet, pod)
			require.NoError(t, remove(pod))
			time.Sleep(time.Second + 50*time.Millisecond)
			write(t, pod, files{"HEALTH_MAINTENANCE": "on"})
			time.Sleep(time.Second)
			assert.True(t, reg.IsInMaintenance(), name)
			assert.Zero(t, out.count("maintenance is over"), name)

			require.NoError(t, remove(pod))
			time.Sleep(2 * time.Second)
			assert.False(t, reg.IsInMaintenance(), name)
		})
	}
}

func TestAVariableThatIsNoFileIsNamedWithTheCause(t *testing.T) {
	for want, create := range map[string]func(path string) error{
		"it is a directory":         func(path string) error { return os.Mkdir(path, 0o700) },
		"a link that leads nowhere": func(path string) error { return os.Symlink("gone", path) },
		"cannot be read":            func(path string) error { return os.Symlink(path, path) },
	} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			_, r, out := follow(t, dir)
			require.NoError(t, create(filepath.Join(dir, "other")))
			time.Sleep(2 * time.Second)
			require.NoError(t, r.Check(t.Context()), "it is no variable of ours")

			require.NoError(t, create(filepath.Join(dir, "HEALTH_MAINTENANCE")))
			write(t, dir, files{"HEALTH_DB_MODE": "off"})
			time.Sleep(time.Minute)
			assert.ErrorContains(t, r.Check(t.Context()), "HEALTH_MAINTENANCE")
			assert.Equal(t, 1, out.count(want), want)
		})
	}
}

func TestAFileWithAnEndingIsToldItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		write(t, dir, files{"HEALTH_MAINTENANCE.txt": "on", "HEALTH_DB_MODE.env": "off"})
		_, _, out := follow(t, dir)
		assert.Equal(t, 1, out.count("variable=HEALTH_MAINTENANCE.txt nearest=HEALTH_MAINTENANCE"))
		assert.Equal(t, 1, out.count("variable=HEALTH_DB_MODE.env nearest=HEALTH_DB_MODE"))
	})
}

func TestHalfOfAnUpdateIsNeverApplied(t *testing.T) {
	volume, checks := t.TempDir(), make([]health.Check, 8)
	for i := range checks {
		checks[i] = health.Check{Name: fmt.Sprint("c", i), Mode: health.Off}
	}
	update := func(version int) {
		all := files{}
		for i := range checks {
			all[fmt.Sprint("HEALTH_C", i, "_GRACE")] = fmt.Sprint(version, "s")
		}
		project(t, volume, version, all)
	}
	update(1)
	reg := healthtest.NewWith(t, health.Config{Logger: slog.New(slog.DiscardHandler)}, checks...)
	r, err := reload.New(reg, reload.Config{Dirs: []string{volume}, Interval: time.Millisecond})
	require.NoError(t, err)
	var wg sync.WaitGroup
	wg.Go(func() { assert.ErrorIs(t, r.Run(t.Context()), health.ErrClosed) })

	seen := map[time.Duration]bool{}
	for version, deadline := 2, time.Now().Add(2*time.Minute); version < 500 || len(seen) < 50; version++ {
		require.True(t, time.Now().Before(deadline), "only %d versions were applied", len(seen))
		update(version)
		got := reg.Report(0).Checks
		for _, res := range got {
			require.NotZero(t, res.Grace)
			require.Equal(t, got[0].Grace, res.Grace)
		}
		seen[got[0].Grace] = true
	}
	reg.Close()
	wg.Wait()
}

func TestMistakesAreErrors(t *testing.T) {
	reg, dir := healthtest.New(t), t.TempDir()
	write(t, dir, files{"file": ""})
	for want, cfg := range map[string]reload.Config{
		"negative": {Interval: -1}, "empty path": {Dirs: []string{""}}, "not a directory": {Dirs: []string{filepath.Join(dir, "file")}},
	} {
		_, err := reload.New(reg, cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := reload.New(nil, reload.Config{})
	assert.ErrorContains(t, err, "registry is nil")
}
