// Package httpcall makes the HTTP requests of checkers, which differ from an
// application's: each uses a new connection, and leaves nothing running. A transport
// that cannot be copied is used as the application uses it, connections and all.
package httpcall

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/health/health/internal/anyaddr"
)

// A Client makes GET requests. It is safe for concurrent use.
type Client struct {
	http http.Client
	own  *http.Transport // nil if the transport is the user's
}

// New returns a client with the settings of base, which may be nil and is not
// changed. It follows a redirect only if follow, which may be nil, allows it.
// Unless base has a transport that does, it takes no proxy from the environment.
func New(base *http.Client, follow func(next *http.Request, via []*http.Request) bool) *Client {
	c := new(Client)
	if base != nil {
		c.http = *base
	}
	switch t := c.http.Transport.(type) {
	case nil:
		c.own = new(http.Transport)
	case *http.Transport:
		c.own = t.Clone()
		// A clone may offer HTTP/2, as the original does, without speaking it.
		if tls := c.own.TLSClientConfig; tls != nil && slices.Contains(tls.NextProtos, "h2") {
			c.own.ForceAttemptHTTP2 = true
		}
	}
	if c.own != nil {
		c.own.DisableKeepAlives = true
		c.own.MaxResponseHeaderBytes = min(cmp.Or(c.own.MaxResponseHeaderBytes, maxUnasked), maxUnasked)
		reachAnyAddress(c.own)
		c.http.Transport = c.own
	}
	theirs := c.http.CheckRedirect
	c.http.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if follow == nil || !follow(next, via) {
			return http.ErrUseLastResponse
		}
		if theirs != nil {
			return theirs(next, via)
		}
		return nil
	}
	return c
}

// maxUnasked is the most that is read of a response's headers, and of a body that nobody wants.
const maxUnasked = 64 << 10

func reachAnyAddress(t *http.Transport) {
	dial := t.DialContext
	if dial == nil && t.Dial != nil { //nolint:staticcheck // it must not be overridden
		return
	}
	if dial == nil {
		// Without a dialer or TLS settings, a transport speaks HTTP/2 unasked.
		if t.TLSClientConfig == nil && t.DialTLSContext == nil {
			t.ForceAttemptHTTP2 = true
		}
		dial = new(net.Dialer).DialContext
	}
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		return anyaddr.Dial(ctx, dial, network, address)
	}
}

// Get returns the status and at most limit bytes of the body. The status is
// zero if no response came. Its errors are those of [Client.Open].
func (c *Client) Get(ctx context.Context, target string, header http.Header, limit int64) (int, []byte, error) {
	resp, err := c.Open(ctx, target, header)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	content, err := io.ReadAll(io.LimitReader(resp.Body, limit))
	return resp.StatusCode, content, err
}

// Open returns the response once its headers have come. The caller closes the
// body. No error, not even one of the body, repeats the request or the answer.
func (c *Client) Open(ctx context.Context, target string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, errMalformed
	}
	for name, values := range header {
		for _, value := range values {
			req.Header.Add(name, value)
		}
	}
	if host := req.Header.Get("Host"); host != "" {
		req.Host = host
	}
	ctx, cancel := context.WithCancel(ctx)
	resp, err := c.http.Do(req.WithContext(ctx))
	if err != nil {
		cancel()
		if c.own != nil {
			c.own.CloseIdleConnections() // This ends the dial, which outlives its request.
		}
		return nil, scrub(err, req)
	}
	resp.Body = &body{ReadCloser: resp.Body, req: req, cancel: cancel, borrowed: c.own == nil}
	return resp, nil
}

var errMalformed = errors.New("the URL is malformed")

type body struct {
	io.ReadCloser
	req      *http.Request
	cancel   context.CancelFunc
	borrowed bool // Its connection is the application's.
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader must return that one as it is
		err = scrub(err, b.req)
	}
	return n, err
}

// Close briefly reads what is left, without which a borrowed connection would be closed.
func (b *body) Close() error {
	defer b.cancel()
	if b.borrowed {
		giveUp := time.AfterFunc(100*time.Millisecond, b.cancel)
		defer giveUp.Stop()
		_, _ = io.CopyN(io.Discard, b.ReadCloser, 4*maxUnasked)
	}
	return b.ReadCloser.Close()
}
