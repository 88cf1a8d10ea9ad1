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
	d.url, d.err = httpcall.Parse(url)
	if d.err != nil {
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
		urls, _, err := d.lookupSRV(ctx, wideSample+1)
		return urls, err
	}
	usualPort := "80"
	if d.url.Scheme == "https" {
		usualPort = "443"
	}
	return d.lookupIP(ctx, d.url.Hostname(), cmp.Or(d.url.Port(), usualPort))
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

// lookupSRV resolves a stable sample of the targets, since each costs a look-up of its
// own. It also returns how many it has left out.
func (d *dns) lookupSRV(ctx context.Context, limit int) (urls []string, more int, _ error) {
	_, records, err := d.resolver.LookupSRV(ctx, "", "", d.url.Hostname())
	if len(records) == 0 {
		return nil, 0, err
	}
	slices.SortFunc(records, func(a, b *net.SRV) int {
		byHash := cmp.Compare(maphash.String(d.key, a.Target), maphash.String(d.key, b.Target))
		return cmp.Or(byHash, cmp.Compare(a.Port, b.Port))
	})
	chosen := records[:min(len(records), limit)]
	found, errs := make([][]string, len(chosen)), make([]error, len(chosen))
	var wg sync.WaitGroup
	places := make(chan struct{}, wideSample+1)
	for i, srv := range chosen {
		places <- struct{}{}
		wg.Go(func() {
			found[i], errs[i] = d.lookupIP(ctx, srv.Target, strconv.Itoa(int(srv.Port)))
			<-places
		})
	}
	wg.Wait()
	urls = slices.Concat(found...)
	if len(urls) > 0 && ctx.Err() == nil {
		return urls, max(len(records)-len(urls), 0), nil
	}
	return nil, 0, cmp.Or(cmp.Or(errs...), ctx.Err())
}
