package witness

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// This file tells the other replicas from strangers.

// Trusts reports whether a request is known to come from a replica, or from a person who
// has the token. It must carry Config.Token. If there is none, it must come straight
// from an address that Config.Peers lists, and not through a proxy or a sidecar.
//
// Without a token, ServeHTTP answers anyone. So on a port that strangers reach, ask
// Trusts first, as package service does.
func (f *Fleet) Trusts(req *http.Request) bool {
	if f.tokens.AreIn(req) {
		return true
	}
	if !f.tokens.AreOptional() || isForwarded(req) {
		return false
	}
	from, err := netip.ParseAddrPort(req.RemoteAddr)
	if err != nil {
		return isInMemory(req)
	}
	return f.listed.has(&f.directory, from.Addr())
}

// isForwarded reports whether a proxy says that it has passed the request on. It may
// share its address with a replica.
func isForwarded(req *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Real-Ip"}, func(name string) bool {
		return len(req.Header[name]) > 0
	})
}

// isInMemory reports whether a request came over a connection that no other process
// can make, as in a test.
func isInMemory(req *http.Request) bool {
	local, _ := req.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if local == nil {
		return req.RemoteAddr == "" // The handler has been called directly.
	}
	return slices.Contains([]string{"pipe", "bufconn", "memory"}, local.Network())
}

const (
	// listLife is how long an address counts as a peer's without a new look-up.
	listLife = 30 * time.Second

	// An unknown address causes a look-up, but strangers must not cause many. The pause
	// between two grows with the list, since each name in it may need a look-up of its own.
	listGap        = 2 * time.Second
	listGapPerPeer = 20 * time.Millisecond
)

// listedAddrs are the IP addresses of the peers. They are safe for concurrent use, and
// the zero value works.
type listedAddrs struct {
	latest atomic.Pointer[addrList]
}

// An addrList is the result of one look-up.
type addrList struct {
	done chan struct{} // It is closed when the other fields are set.

	addrs map[netip.Addr]bool
	made  time.Time
	gap   time.Duration
}

func (l *listedAddrs) has(d *directory, addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	list := l.latest.Load()
	if list != nil {
		<-list.done
		age := time.Since(list.made)
		stillListed := list.addrs[addr] && age < listLife
		if stillListed || age < list.gap {
			return list.addrs[addr]
		}
	}
	fresh := &addrList{done: make(chan struct{})}
	if l.latest.CompareAndSwap(list, fresh) {
		fresh.fill(d)
	}
	list = l.latest.Load()
	<-list.done
	return list.addrs[addr]
}

func (l *addrList) fill(d *directory) {
	defer close(l.done)
	ctx, cancel := context.WithTimeout(context.Background(), viewAskTime)
	defer cancel()
	urls, _, _ := d.all(ctx) // After an error, these are the last good ones.

	found := make([][]netip.Addr, len(urls))
	var lookups sync.WaitGroup
	places := make(chan struct{}, wideSample)
	for i, target := range urls {
		places <- struct{}{}
		lookups.Go(func() {
			found[i] = addrsOf(ctx, target)
			<-places
		})
	}
	lookups.Wait()

	l.addrs = map[netip.Addr]bool{}
	for _, addr := range slices.Concat(found...) {
		addr = addr.Unmap().WithZone("")
		l.addrs[addr] = true
		if addr.IsLoopback() { // A replica at 127.0.0.2 makes its own connections from 127.0.0.1.
			l.addrs[netip.AddrFrom4([4]byte{127, 0, 0, 1})] = true
		}
	}
	l.made = time.Now()
	l.gap = listGap + time.Duration(len(urls))*listGapPerPeer
}

// addrsOf returns the addresses of a URL's host, or none if they cannot be found.
func addrsOf(ctx context.Context, target string) []netip.Addr {
	u, err := url.Parse(target)
	if err != nil {
		return nil
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		return []netip.Addr{addr}
	}
	addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	return addrs
}
