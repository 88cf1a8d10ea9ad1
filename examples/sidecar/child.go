package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"time"

	"github.com/health/health/internal/lab"
)

const (
	childVariable = "SIDECAR_CHILD_ADDR"
	greeting      = "hello"
)

// A child is this program again, playing a slow server.
type child struct {
	addr   string
	cmd    *exec.Cmd
	stdout io.Reader
}

func startChild() (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.Command(self)}
	if c.addr, err = lab.FreeAddr(); err != nil {
		return nil, err
	}
	c.cmd.Env, c.cmd.Stderr = append(os.Environ(), childVariable+"="+c.addr), os.Stderr
	if c.stdout, err = c.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if _, err = c.cmd.StdinPipe(); err != nil { // its end tells the child that we are gone
		return nil, err
	}
	return c, c.cmd.Start()
}

// openedAt returns when the child says that it opened its port.
func (c *child) openedAt() (time.Time, error) {
	var nanos int64
	_, err := fmt.Fscanln(c.stdout, &nanos)
	return time.Unix(0, nanos), err
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait() // reports the kill
}

func beChildIfAsked() {
	addr := os.Getenv(childVariable)
	if addr == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	time.Sleep(time.Second)
	l, err := net.Listen("tcp", addr)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(time.Now().UnixNano())
	for {
		conn, err := l.Accept()
		if err != nil {
			log.Fatal(err)
		}
		_, _ = io.WriteString(conn, greeting)
		_ = conn.Close()
	}
}
