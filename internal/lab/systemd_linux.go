package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A Systemd is a service manager that lasts as long as its test. It runs as an
// ordinary user, in a control group of its own, and sees neither the machine's
// manager nor its units.
type Systemd struct {
	// Dir holds the units, and is a place for programs that they run.
	Dir string

	t testing.TB
}

// confine runs the rest of its arguments in the control group $1, and shows them
// that group as the root of a machine that has booted with systemd.
const confine = `echo $$ >"$1/cgroup.procs" && shift && exec unshare --mount --cgroup sh -ec '
	mount -t tmpfs none /run
	mkdir -p /run/systemd/system
	mount -t tmpfs none /sys/fs/cgroup
	mount -t cgroup2 none /sys/fs/cgroup
	exec "$@"' sh "$@"`

// StartSystemd returns once the manager answers. It needs root.
func StartSystemd(t testing.TB) *Systemd {
	t.Helper()
	Need(t, "systemctl", "apt-get install systemd")
	s := &Systemd{Dir: homeDir(t), t: t}
	group := controlGroup(t, filepath.Base(s.Dir))
	for _, target := range []string{"default", "basic"} {
		s.Add(target+".target", "[Unit]\nDescription="+target)
	}
	if err := os.Chown(s.Dir, nobody, nobody); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("sh", "-c", confine, "sh", group,
		"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups",
		"/lib/systemd/systemd", "--user", "--log-target=console")
	cmd.Dir = s.Dir
	cmd.Env = append(s.env(), "PATH=/usr/bin:/bin", "SYSTEMD_UNIT_PATH="+s.Dir,
		"SYSTEMD_GENERATOR_PATH="+s.Dir+"/none", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH="+s.Dir+"/none")
	Run(t, cmd)
	t.Cleanup(func() { _ = os.WriteFile(filepath.Join(group, "cgroup.kill"), []byte("1"), 0) }) // the services too
	Await(t, "systemd answers", func() bool { return s.systemctl("is-active", "default.target").Run() == nil })
	return s
}

// Add writes the file of a unit.
func (s *Systemd) Add(name, text string) {
	s.t.Helper()
	if err := os.WriteFile(filepath.Join(s.Dir, name), []byte(text+"\n"), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

// Ctl runs systemctl, which must succeed, and returns its output.
func (s *Systemd) Ctl(args ...string) string {
	s.t.Helper()
	return outputOf(s.t, s.systemctl(args...))
}

func (s *Systemd) env() []string { return []string{"HOME=" + s.Dir, "XDG_RUNTIME_DIR=" + s.Dir} }

func (s *Systemd) systemctl(args ...string) *exec.Cmd {
	s.t.Helper()
	cmd := exec.Command("systemctl", append([]string{"--user"}, args...)...)
	cmd.Dir, cmd.Env = s.Dir, s.env()
	if err := unprivileged(cmd); err != nil {
		s.t.Fatal(err)
	}
	return cmd
}

// controlGroup makes an empty group below this process's own, for nobody to manage.
func controlGroup(t testing.TB, name string) string {
	t.Helper()
	const howTo = "run the tests as root, on Linux 5.14 or later with cgroup2 mounted, and outside an unprivileged container"
	mount, err := exec.Command("findmnt", "--noheadings", "--first-only", "--types=cgroup2", "--output=TARGET").Output()
	if err != nil || exec.Command("unshare", "--mount", "--cgroup", "true").Run() != nil {
		Missing(t, "a way to confine systemd", howTo)
	}
	own := outputOf(t, exec.Command("sed", "-n", "s/^0:://p", "/proc/self/cgroup"))
	group := filepath.Join(strings.TrimSpace(string(mount)), own, name)
	if err := os.Mkdir(group, 0o755); err != nil {
		Missing(t, "a control group", howTo)
	}
	t.Cleanup(func() { Await(t, "the control group is gone", func() bool { return removeGroup(group) == nil }) })
	if err := errors.Join(os.Chown(group, nobody, nobody), os.Chown(group+"/cgroup.procs", nobody, nobody)); err != nil {
		t.Fatal(err)
	}
	return group
}

// removeGroup removes only directories, deepest first: their files go with them.
func removeGroup(group string) error {
	var dirs []string
	err := filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
