package integration

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/health/health/healthtest"
	"github.com/health/health/httpprobe"
	"github.com/health/health/internal/lab"
	"github.com/health/health/tcpprobe"
	"github.com/health/health/witness"
)

// serveDNS returns a resolver that asks only a server with these records.
func serveDNS(t *testing.T, down *atomic.Bool, zone map[string][]dns.ResourceBody) *net.Resolver {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buf := make([]byte, 1500)
		for n, from, err := conn.ReadFrom(buf); err == nil; n, from, err = conn.ReadFrom(buf) {
			var msg dns.Message
			if msg.Unpack(buf[:n]) != nil {
				continue
			}
			q := msg.Questions[0]
			msg.Response, msg.Authoritative, msg.Additionals = true, true, nil
			records, known := zone[q.Name.String()]
			if down.Load() {
				records, msg.RCode = nil, dns.RCodeServerFailure
			} else if !known {
				msg.RCode = dns.RCodeNameError
			}
			for _, body := range records {
				if typeOf(body) == q.Type {
					msg.Answers = append(msg.Answers, dns.Resource{Header: dns.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body})
				}
			}
			packed, _ := msg.Pack()
			_, _ = conn.WriteTo(packed, from)
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}
}

func typeOf(body dns.ResourceBody) dns.Type {
	switch body.(type) {
	case *dns.AResource:
		return dns.TypeA
	case *dns.AAAAResource:
		return dns.TypeAAAA
	default:
		return dns.TypeSRV
	}
}

func ipv4(last byte) dns.ResourceBody { return &dns.AResource{A: [4]byte{127, 0, 0, last}} }

func srv(target string, port int) dns.ResourceBody {
	return &dns.SRVResource{Target: dns.MustNewName(target), Port: uint16(port)}
}

func TestDNSFindsPeers(t *testing.T) {
	t.Parallel()
	ipv6 := &dns.AAAAResource{AAAA: [16]byte{15: 1}}
	resolver := serveDNS(t, new(atomic.Bool), map[string][]dns.ResourceBody{
		"peers.test.":            {ipv4(1), ipv4(2), ipv6},
		"_http._tcp.peers.test.": {srv("a.test.", 81), srv("b.test.", 82), srv("gone.test.", 83)},
		"a.test.":                {ipv4(1)},
		"b.test.":                {ipv6},
	})
	for url, want := range map[string][]string{
		"http://peers.test.:8080/w":       {"http://127.0.0.1:8080/w", "http://127.0.0.2:8080/w", "http://[::1]:8080/w"},
		"https://a.test./w":               {"https://127.0.0.1:443/w"},
		"http://_http._tcp.peers.test./w": {"http://127.0.0.1:81/w", "http://[::1]:82/w"},
		"http://typo.test./w":             nil,
		"http://_http._tcp.typo.test./w":  nil,
	} {
		got, err := witness.DNS(url, resolver).Lookup(t.Context())
		assert.ElementsMatch(t, want, got, url)
		assert.Equal(t, want == nil, err != nil, "%s: %v", url, err)
	}
}

func TestPeersAreAskedWhileDNSIsDown(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var theirs, ours healthtest.Fake
	theirFleet, err := witness.NewFleet(healthtest.New(t), witness.Config{Peers: witness.PeersFunc(func(context.Context) ([]string, error) { return nil, nil })})
	require.NoError(t, err)
	peer, server := theirFleet.Guard("etcd", &theirs), httptest.NewServer(theirFleet)
	defer server.Close()
	fleet, err := witness.NewFleet(healthtest.New(t), witness.Config{Peers: witness.DNS("http://_http._tcp.peers.test./", serveDNS(t, &down, map[string][]dns.ResourceBody{
		"_http._tcp.peers.test.": {srv("a.test.", server.Listener.Addr().(*net.TCPAddr).Port)},
		"a.test.":                {ipv4(1)},
	}))})
	require.NoError(t, err)
	w := fleet.Guard("etcd", &ours)
	awaitResult(t, w, nil)

	down.Store(true)
	ours.Fail(nil)
	lab.Await(t, "the peer votes", func() bool {
		_ = attempt(peer)
		return errors.Is(attempt(w), witness.ErrCutOff)
	})
}

func TestAProbeReachesANameThatHasAnyWorkingAddress(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	dialer := &net.Dialer{
		Resolver: serveDNS(t, new(atomic.Bool), map[string][]dns.ResourceBody{"app.test.": {ipv4(2), ipv4(3), ipv4(1)}}),
		ControlContext: func(ctx context.Context, _, address string, _ syscall.RawConn) error {
			if address != server.Listener.Addr().String() {
				<-ctx.Done() // silent
			}
			return ctx.Err()
		},
	}
	addr := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "app.test.", 1)
	assert.NoError(t, attempt(tcpprobe.New(addr, tcpprobe.Config{Dial: dialer.DialContext})))
	assert.NoError(t, attempt(httpprobe.New("http://"+addr, httpprobe.Config{Client: &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}})))
}
