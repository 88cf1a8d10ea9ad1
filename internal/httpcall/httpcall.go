// Package httpcall makes the HTTP requests of checkers, which differ from an
// application's: each uses a new connection, and leaves nothing running.
package httpcall

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/validate"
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
		c.own = &http.Transport{MaxResponseHeaderBytes: 64 << 10}
	case *http.Transport:
		c.own = t.Clone()
		// A clone may offer HTTP/2, as the original does, without speaking it.
		if tls := c.own.TLSClientConfig; tls != nil && slices.Contains(tls.NextProtos, "h2") {
			c.own.ForceAttemptHTTP2 = true
		}
	}
	if c.own != nil {
		c.own.DisableKeepAlives = true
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

// Get returns the status and at most limit bytes of the body. The status is
// zero if no response came. Its errors are those of [Client.Open].
func (c *Client) Get(ctx context.Context, target string, header http.Header, limit int64) (status int, body []byte, _ error) {
	resp, err := c.Open(ctx, target, header)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err = io.ReadAll(io.LimitReader(resp.Body, limit))
	return resp.StatusCode, body, err
}

// Open returns the response once its headers have come. The caller closes the
// body. An error never repeats the URL, which may hold credentials.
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
	req.Close = true
	resp, err := c.http.Do(req)
	if err != nil {
		if c.own != nil {
			c.own.CloseIdleConnections() // ends the dial, which outlives its request
		}
		var wrapper *url.Error
		if errors.As(err, &wrapper) {
			err = wrapper.Err
		}
		if strings.HasPrefix(err.Error(), "failed to parse Location") { // which may echo the query
			err = errors.New("a redirect's Location is malformed")
		}
		return nil, err
	}
	return resp, nil
}

var errMalformed = errors.New("the URL is malformed")

// Parse parses an http or https URL. Its error repeats no credentials.
func Parse(target string) (*url.URL, error) {
	u, err := url.Parse(target)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		shown := " " + safetext.Quote(target)
		if strings.ContainsAny(target, "@?") {
			shown = ""
		}
		return nil, fmt.Errorf("the URL%s is not of the form http[s]://host[:port]/path", shown)
	}
	if u.Port() != "" && !validate.Port(u.Port()) {
		return nil, errors.New("the URL's port is not from 1 to 65535")
	}
	return u, nil
}

// Redact returns a URL without its user, password and query.
func Redact(target string) string {
	u, err := url.Parse(target)
	if err != nil {
		return "a malformed URL"
	}
	return safetext.Line(u.Scheme+"://"+u.Host+u.EscapedPath(), 256)
}
