//go:build linux && soak

package soak

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
)

const clients = 30

// A client keeps its connection. As with kube-proxy, a new one goes to a random ready member.
type client struct {
	fleet *fleet
	on    atomic.Pointer[member]
}

func (c *client) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	all := c.fleet.everyone()
	for _, i := range rand.Perm(len(all)) {
		if all[i].ready.Load() {
			c.on.Store(all[i])
			return new(net.Dialer).DialContext(ctx, "tcp", all[i].addr)
		}
	}
	return nil, errors.New("no member is ready")
}

// run sends four requests a second. It may lose one only to a member that has a fault of its own.
func (c *client) run(ctx context.Context) {
	f := c.fleet
	caller := &http.Client{Transport: &http.Transport{DialContext: c.dial}, Timeout: 5 * time.Second}
	defer caller.CloseIdleConnections()
	for tick := time.Tick(250 * time.Millisecond); ctx.Err() == nil && !f.t.Failed(); <-tick {
		periods := map[*member]int64{}
		for _, m := range f.everyone() {
			periods[m] = m.excused.Load()
		}
		err := post(caller)
		f.sent.Add(1)
		if err == nil {
			continue
		}
		f.lost.Add(1)
		m := c.on.Load()
		hadFault := m != nil && (periods[m]%2 == 1 || periods[m] != m.excused.Load())
		assert.True(f.t, hadFault, "a client has lost a request to a member without a fault: %v", err)
	}
}

func post(caller *http.Client) error {
	resp, err := caller.Post("http://soak/", "", nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return errors.New(resp.Status)
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}

func (f *fleet) clientsOf(m *member) (count int) {
	for _, c := range f.clients {
		if c.on.Load() == m {
			count++
		}
	}
	return count
}
