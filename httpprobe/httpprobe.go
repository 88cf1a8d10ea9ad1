// Package httpprobe checks that a URL answers a GET as expected.
//
// Each attempt uses a new connection, as a new client would. Errors repeat nothing
// of the URL or the answer that could be a secret.
package httpprobe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Config configures a [Checker]. The zero value passes on any 2xx.
type Config struct {
	// Statuses are the codes that pass. Empty means 200 to 299.
	Statuses []int

	// Expect is text that the first 64 KiB of the body must contain. Reading
	// stops as soon as it has come. Empty means any body.
	Expect string

	// Judge has the last word on a response that Statuses and Expect accept. It
	// may read the first 64 KiB of the body, and need not close it. After a
	// redirect, resp.Request is the last request. Its error is shown as it is, and
	// may be marked by health.Degraded or health.NoGrace. Nil accepts the response.
	Judge func(resp *http.Response) error

	// Header is sent with the request; "Host" works too. Nil means none.
	Header http.Header

	// Client is the application's own, with its TLS settings, dialer and proxy. If its
	// transport is no *http.Transport, the probe shares its connections. Nil means a
	// plain client, which takes no proxy from the environment.
	Client *http.Client
}

// A StatusError is a failure that came with a response: its status was not one
// of those expected, its body was wrong, or Config.Judge refused it. Find it
// with [errors.As].
type StatusError struct {
	Code int
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprint("status ", e.Code, " ", http.StatusText(e.Code)))
}

// A Checker makes one request for each attempt. It follows up to 10 redirects,
// but none to another scheme, host or port, nor one whose status is expected.
// If the status is not expected, the next attempt waits for any Retry-After.
type Checker struct {
	url    string
	cfg    Config
	client *checkkit.HTTPClient
}

// New returns a checker for an http or https URL.
func New(target string, cfg Config) *Checker {
	cfg.Statuses = slices.Clone(cfg.Statuses)
	cfg.Header = cfg.Header.Clone()
	if cfg.Client != nil && cfg.Client.Transport == nil {
		// The application's requests go through the default transport, so ours take its settings.
		client := *cfg.Client
		client.Transport = http.DefaultTransport
		cfg.Client = &client
	}
	c := &Checker{url: target, cfg: cfg}
	c.client = checkkit.NewHTTPClient(cfg.Client, c.follows)
	return c
}

// Validate reports every mistake in the URL and the configuration.
func (c *Checker) Validate() error {
	var errs []error
	if _, err := checkkit.ParseURL(c.url); err != nil {
		errs = append(errs, fmt.Errorf("httpprobe: %w", err))
	}
	for _, code := range c.cfg.Statuses {
		if code < 200 || code > 599 {
			errs = append(errs, fmt.Errorf("httpprobe: Config.Statuses holds %d, which is not from 200 to 599", code))
		}
	}
	if len(c.cfg.Expect) > maxBody {
		errs = append(errs, errors.New("httpprobe: Config.Expect is longer than the 64 KiB that are read"))
	}
	for name, values := range c.cfg.Header {
		if !isValidHeader(name, values) {
			errs = append(errs, fmt.Errorf("httpprobe: header %s has a malformed name, or a line end in its value",
				checkkit.Quote(name)))
		}
	}
	return errors.Join(errs...)
}

func isValidHeader(name string, values []string) bool {
	unfitForName := func(r rune) bool { return r <= ' ' || r > '~' || r == ':' }
	if name == "" || strings.ContainsFunc(name, unfitForName) {
		return false
	}
	return !strings.ContainsAny(strings.Join(values, ""), "\r\n\x00")
}

// Check makes the request.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	ctx, cancel := checkkit.EndEarly(ctx)
	defer cancel()
	var answerer atomic.Pointer[net.Addr]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if addr := info.Conn.RemoteAddr(); addr != nil {
			answerer.Store(&addr)
		}
	}})
	err := c.get(ctx)
	if err == nil {
		return nil
	}
	// A name may have many addresses, of which only one is at fault.
	shown := checkkit.RedactURL(c.url)
	if addr := answerer.Load(); addr != nil && !strings.Contains(shown, "//"+(*addr).String()) {
		return fmt.Errorf("GET %s: %w (at %s)", shown, err, *addr)
	}
	return fmt.Errorf("GET %s: %w", shown, err)
}

func (c *Checker) get(ctx context.Context) error {
	resp, err := c.client.Get(ctx, c.url, c.cfg.Header)
	if err != nil {
		return checkkit.OrReason(checkkit.Blame(ctx, err), "unreachable")
	}
	defer resp.Body.Close()
	status := &StatusError{resp.StatusCode}
	if !c.expects(status.Code) {
		err := fmt.Errorf("%w%s", status, whyNotFollowed(resp))
		err = health.WithReason(err, fmt.Sprint("status ", status.Code))
		return health.RetryAfter(err, retryAfter(resp.Header))
	}
	if err := c.inspect(ctx, resp); err != nil {
		return &rejection{status, checkkit.OrReason(err, "unexpected answer")}
	}
	return nil
}

// retryAfter returns the pause that a response asks for, in seconds or as a date.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return 0
}

func (c *Checker) expects(code int) bool {
	if len(c.cfg.Statuses) == 0 {
		return code/100 == 2
	}
	return slices.Contains(c.cfg.Statuses, code)
}
