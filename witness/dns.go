package witness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/health/health/internal/httpcall"
)

// DNS finds peers by the host name in a URL, such as that of a headless Service.
// A nil resolver means [net.DefaultResolver].
//
//	http://app-peers:8080/witness                              A and AAAA records
//	http://_http._tcp.app-peers.ns.svc.cluster.local/witness   SRV records, with their ports
//
// Peers are then asked by IP address, so that they can be reached while DNS is
// down. For https, set the ServerName in Config.Client's TLS configuration.
func DNS(url string, resolver *net.Resolver) Peers {
	d := &dns{resolver: cmp.Or(resolver, net.DefaultResolver), key: maphash.MakeSeed()}
	if d.url, d.err = httpcall.Parse(url); d.err != nil {
		d.err = fmt.Errorf("witness: DNS: %w", d.err)
	} else if d.isSRV() && d.url.Port() != "" {
		d.err = errors.New("witness: DNS: the URL of an SRV name must have no port")
	}
	return d
}

type dns struct {
	url      *url.URL
	resolver *net.Resolver
	key      maphash.Seed
	err      error
}

func (d *dns) Validate() error { return d.err }

func (d *dns) isSRV() bool { return strings.HasPrefix(d.url.Host, "_") }

func (d *dns) Lookup(ctx context.Context) ([]string, error) {
	if d.err != nil {
		return nil, d.err
	}
	if d.isSRV() {
		return d.lookupSRV(ctx)
	}
	return d.lookupIP(ctx, d.url.Hostname(), cmp.Or(d.url.Port(), map[string]string{"http": "80", "https": "443"}[d.url.Scheme]))
}

func (d *dns) lookupIP(ctx context.Context, host, port string) ([]string, error) {
	addrs, err := d.resolver.LookupNetIP(ctx, "ip", host)
	urls := make([]string, len(addrs))
	for i, addr := range addrs {
		u := *d.url
		u.Host = net.JoinHostPort(addr.Unmap().String(), port)
		urls[i] = u.String()
	}
	return urls, err
}

func (d *dns) lookupSRV(ctx context.Context) ([]string, error) {
	_, records, err := d.resolver.LookupSRV(ctx, "", "", d.url.Hostname())
	if len(records) == 0 {
		return nil, err
	}
	targets := make([]string, len(records))
	for i, srv := range records {
		targets[i] = net.JoinHostPort(srv.Target, strconv.Itoa(int(srv.Port)))
	}
	// Each target costs a look-up of its own, so resolve only a stable sample.
	chosen := shortlist(d.key, targets)
	chosen = chosen[:min(len(chosen), wideSample+1)]
	found, errs := make([][]string, len(chosen)), make([]error, len(chosen))
	var wg sync.WaitGroup
	for i, target := range chosen {
		host, port, _ := net.SplitHostPort(target.url) // joined above
		wg.Go(func() { found[i], errs[i] = d.lookupIP(ctx, host, port) })
	}
	wg.Wait()
	if urls := slices.Concat(found...); len(urls) > 0 && ctx.Err() == nil {
		return urls, nil
	}
	return nil, cmp.Or(cmp.Or(errs...), ctx.Err())
}
