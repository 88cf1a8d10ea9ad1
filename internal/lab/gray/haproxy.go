package gray

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// haproxyConfig marks a server down after ten errors in a row, which is the default limit. The active
// check would bring a broken server straight back, since its probe passes, so "rise" keeps it out for a
// minute. The server's timeout is below the client's, so that HAProxy sees a hang as an error.
const haproxyConfig = `
global
  nbthread 1
  maxconn 2000
  stats socket fd@4 level admin
defaults
  mode http
  option redispatch
  timeout connect 1s
  timeout client 60s
  timeout server 1900ms
listen app
  bind fd@3 %s
  balance roundrobin
  default-server check inter 2s fall 2 rise 30 observe layer7 error-limit 10 on-error mark-down
  server-template pod 0-7 %s disabled
`

// startHAProxy puts HAProxy before the fleet, and returns its address. Its servers follow the endpoints.
func (f *Fleet) startHAProxy(client Client) (addr string, _ error) {
	front, err := f.world.Listen()
	if err != nil {
		return "", err
	}
	admin, err := f.world.Listen()
	if err != nil {
		return "", err
	}
	protocol := ""
	if client == HTTP2 {
		protocol = "proto h2"
	}
	config := filepath.Join(f.dir, "haproxy.cfg")
	if err := os.WriteFile(config, fmt.Appendf(nil, haproxyConfig, protocol, f.first.spec.Addrs[httpPort]), 0o600); err != nil {
		return "", err
	}
	var output strings.Builder
	cmd := exec.CommandContext(f.ctx, "haproxy", "-db", "-f", config)
	cmd.Stderr = &output
	if err := startWith(cmd, []net.Listener{front, admin}); err != nil {
		return "", fmt.Errorf("%w; to get it: apt-get install haproxy", err)
	}
	f.running.Go(func() {
		err := cmd.Wait()
		f.fail(fmt.Errorf("HAProxy has ended (%w): %s", err, &output))
	})
	servers := &haproxyServers{fleet: f, admin: admin.Addr().String()}
	return front.Addr().String(), f.follow(httpPort, servers.update)
}

// haproxyServers changes the servers through the runtime API.
type haproxyServers struct {
	fleet *Fleet
	admin string
	slots [8]string // Each holds its server's address, or nothing.
}

func (h *haproxyServers) update(addrs []string) error {
	var commands []string
	set := func(slot int, what string) {
		commands = append(commands, fmt.Sprintf("set server app/pod%d %s", slot, what))
	}
	for _, addr := range addrs {
		if slices.Contains(h.slots[:], addr) {
			continue
		}
		slot := slices.Index(h.slots[:], "")
		h.slots[slot] = addr
		set(slot, "addr "+strings.Replace(addr, ":", " port ", 1))
		set(slot, "state ready")
		set(slot, "health up") // A new pod does not have to wait for "rise".
	}
	for slot, addr := range h.slots {
		if addr != "" && !slices.Contains(addrs, addr) {
			h.slots[slot] = ""
			set(slot, "state maint")
		}
	}
	return h.send(strings.Join(commands, ";"))
}

func (h *haproxyServers) send(commands string) error {
	conn, err := h.fleet.world.Dial(h.fleet.ctx, h.admin)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(30 * time.Second)); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(conn, commands); err != nil {
		return err
	}
	answer, err := io.ReadAll(conn)
	if err != nil {
		return fmt.Errorf("HAProxy's runtime API: %w", err)
	}
	for line := range strings.Lines(string(answer)) {
		isAccepted := strings.TrimSpace(line) == "" || strings.Contains(line, "change")
		if !isAccepted {
			return fmt.Errorf("HAProxy has refused %q: %s", commands, line)
		}
	}
	return nil
}
