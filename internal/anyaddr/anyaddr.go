// Package anyaddr reaches a name that has any working address. A net.Dialer tries
// them in turn and gives each at least 2s, which a probe does not have.
package anyaddr

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/health/health/internal/usercode"
)

// A Func opens a connection, as [net.Dialer.DialContext] does.
type Func = func(ctx context.Context, network, address string) (net.Conn, error)

const (
	headStart = 250 * time.Millisecond
	maxOthers = 16
)

// Dial calls dial. If that looks the name up and has not connected after a head
// start, it also gets each further address, and the first connection wins. The error
// is the first call's.
func Dial(ctx context.Context, dial Func, network, address string) (net.Conn, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || net.ParseIP(host) != nil {
		return dial(ctx, network, address)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type result struct {
		conn  net.Conn
		err   error
		first bool
	}
	results := make(chan result)
	try := func(callCtx context.Context, to string) {
		var conn net.Conn
		connect := func() (err error) {
			conn, err = dial(callCtx, network, to)
			return err
		}
		go usercode.Run(connect, func(err error) {
			select {
			case results <- result{conn, err, to == address}:
			case <-ctx.Done():
				if err == nil {
					_ = conn.Close() // Another connection has won.
				}
			}
		})
	}
	found := make(chan []net.IPAddr, 1)
	var ours atomic.Bool // The name that is being looked up is the host's, and not a proxy's.
	try(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart: func(info httptrace.DNSStartInfo) { ours.Store(info.Host == host) },
		DNSDone: func(info httptrace.DNSDoneInfo) {
			wasOurs := ours.Swap(false)
			if wasOurs && len(info.Addrs) > 1 && len(found) == 0 {
				found <- info.Addrs[1:min(len(info.Addrs), maxOthers+1)]
			}
		},
	}), address)

	var others []net.IPAddr
	var due <-chan time.Time
	for {
		select {
		case others = <-found:
			due = time.After(headStart)
		case <-due:
			for _, ip := range others {
				try(ctx, net.JoinHostPort(ip.String(), port))
			}
		case r := <-results:
			if r.err == nil || r.first {
				return r.conn, r.err
			}
		case <-ctx.Done():
			return nil, &net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
		}
	}
}
