package lab

import (
	"os/exec"
	"testing"
)

// RedisPrograms are the servers that speak Redis's protocol.
var RedisPrograms = []string{"valkey-server", "redis-server"}

// A Redis is a Valkey or Redis server that lasts as long as its test.
type Redis struct {
	Addr string

	t       testing.TB
	command []string
	process *Process
}

// StartRedis runs one of [RedisPrograms] with further arguments. It returns once
// the port is open; the server may still be loading then.
func StartRedis(t testing.TB, program string, args ...string) *Redis {
	t.Helper()
	r := &Redis{Addr: Addr(t), t: t}
	r.command = append([]string{Need(t, program, howToGetServers), "--bind", "127.0.0.1", "--port", port(r.Addr),
		"--cluster-port", port(Addr(t)), "--dir", t.TempDir(), "--save", "", "--repl-diskless-sync-delay", "0"}, args...)
	r.Start()
	return r
}

// Start undoes Stop. Only what was saved with SAVE is still there.
func (r *Redis) Start() {
	r.t.Helper()
	r.process = Run(r.t, exec.Command(r.command[0], r.command[1:]...))
	awaitPort(r.t, r.command[0], r.Addr)
}

// Stop kills the server.
func (r *Redis) Stop() {
	_ = r.process.Kill() // fails if it has ended
	_ = r.process.Wait() // reports the signal
}

// Replica runs a replica of r, which may not have caught up yet. It lasts as long as t.
func (r *Redis) Replica(t testing.TB) *Redis {
	t.Helper()
	return StartRedis(t, r.command[0], "--replicaof", "127.0.0.1", port(r.Addr))
}
