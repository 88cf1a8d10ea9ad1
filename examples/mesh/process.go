package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/lab"
	"github.com/health/health/service"
)

// settingsVariable makes this program a replica.
const settingsVariable = "MESH_REPLICA"

// These are short so that the demo is. In production, leave them all out.
const (
	grace    = 4 * time.Second
	ttl      = 6 * time.Second
	interval = 250 * time.Millisecond
	timeout  = time.Second
	delay    = time.Second
)

func hurried(s settings) service.Config {
	env := map[string]string{"HEALTH_PEERS": strings.Join(s.Peers, ",")}
	for _, check := range []string{"HEALTH_RECORD", "HEALTH_ROUTES"} {
		env[check+"_INTERVAL"], env[check+"_TIMEOUT"] = interval.String(), timeout.String()
	}
	return service.Config{Name: "mesh", Health: health.Config{Env: env}, Grace: grace, Drain: drain.Config{Delay: delay, Quiet: delay / 4}}
}

// beReplica does not return if this process is to be one. It drains when its input
// ends, which works on every system, and also when the demo dies.
func beReplica() {
	var s settings
	if json.Unmarshal([]byte(os.Getenv(settingsVariable)), &s) != nil {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
	if err := serve(ctx, hurried(s), s); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A replica is a process, with a link to etcd that can be cut.
type replica struct {
	name     string
	settings settings
	link     lab.Link
	log      lab.Output
	cmd      *exec.Cmd
	input    io.Closer
	ended    chan struct{}
}

func (r *replica) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	text, _ := json.Marshal(r.settings) // strings cannot fail
	cmd, ended := exec.Command(self), make(chan struct{})
	cmd.Env, cmd.Stderr = append(os.Environ(), settingsVariable+"="+string(text)), &r.log
	if r.input, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	r.cmd, r.ended = cmd, ended
	go func() { _ = cmd.Wait(); close(ended) }() // its ProcessState has the result
	return nil
}

func (r *replica) drain() error { return r.input.Close() }

func (r *replica) kill() error {
	err := r.cmd.Process.Kill()
	<-r.ended
	return err
}

func (r *replica) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}
