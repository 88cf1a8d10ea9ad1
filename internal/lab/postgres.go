package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// PostgresPassword is the first password of the user "app".
const PostgresPassword = "first-s3cret"

// A Postgres is a PostgreSQL server that lasts as long as its test. It has an
// ordinary user "app", who needs a password, and owns the database "app".
type Postgres struct {
	Addr string

	t        testing.TB
	bin, dir string
	settings []string
	process  *Process
}

// StartPostgres runs a primary, and returns once it answers. Each setting is
// name=value.
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := newPostgres(t, settings)
	p.run("initdb", "--pgdata=data", "--username=postgres", "--auth-local=trust", "--auth-host=scram-sha-256", "--no-sync", "--no-locale", "--encoding=UTF8")
	p.Start()
	p.Exec("CREATE USER app PASSWORD '" + PostgresPassword + "'")
	p.Exec("CREATE DATABASE app OWNER app")
	return p
}

// Standby runs a streaming replica of p. It lasts as long as t.
func (p *Postgres) Standby(t testing.TB) *Postgres {
	t.Helper()
	s := newPostgres(t, p.settings)
	s.run("pg_basebackup", append(p.asAdmin(), "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")...)
	s.Start()
	return s
}

func newPostgres(t testing.TB, settings []string) *Postgres {
	t.Helper()
	program, err := filepath.EvalSymlinks(Need(t, "postgres", howToGetServers))
	if err != nil {
		t.Fatal(err)
	}
	return &Postgres{Addr: Addr(t), t: t, bin: filepath.Dir(program), dir: homeDir(t), settings: settings}
}

// PostgresURL returns app's connection string for a server, or a proxy, at addr.
func PostgresURL(addr string) string {
	return "postgres://app:" + PostgresPassword + "@" + addr + "/app?sslmode=disable"
}

// Start undoes Stop, and returns once the server answers.
func (p *Postgres) Start() {
	p.t.Helper()
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port(p.Addr), "-k", p.dir, "-c", "fsync=off", "-c", "shared_buffers=8MB"}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	process := Run(p.t, p.command("postgres", args...))
	p.process = process
	p.t.Cleanup(func() { // a server that is killed leaves its shared memory behind
		_ = process.Signal(syscall.SIGQUIT)
		_ = process.Wait()
	})
	Await(p.t, "PostgreSQL answers", func() bool { return p.command("pg_isready", p.asAdmin()...).Run() == nil })
}

// Stop ends every connection, and shuts the server down.
func (p *Postgres) Stop() {
	p.t.Helper()
	_ = p.process.Signal(os.Interrupt) // fails if it has ended
	if err := p.process.Wait(); err != nil {
		p.t.Fatal("stopping PostgreSQL: ", err)
	}
}

// Promote makes a standby a primary.
func (p *Postgres) Promote() {
	p.t.Helper()
	p.Exec("SELECT pg_promote()")
}

// Exec runs a statement as the superuser, and returns the rows as text.
func (p *Postgres) Exec(statement string) string {
	p.t.Helper()
	return p.run("psql", append(p.asAdmin(), "-XAtq", "-c", statement)...)
}

func (p *Postgres) asAdmin() []string {
	return []string{"--host=" + p.dir, "--port=" + port(p.Addr), "--username=postgres"}
}

// command prepares one of the server's programs, which refuse to run as root.
func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	p.t.Helper()
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir, cmd.Env = p.dir, []string{"HOME=" + p.dir, "LC_ALL=C"}
	if err := unprivileged(cmd); err != nil {
		p.t.Fatal(err)
	}
	return cmd
}

func (p *Postgres) run(program string, args ...string) string {
	p.t.Helper()
	return outputOf(p.t, p.command(program, args...))
}
