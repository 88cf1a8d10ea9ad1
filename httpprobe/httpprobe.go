// Package httpprobe checks that a URL answers a GET as expected.
//
// Each attempt uses a new connection, as a new client would. Errors repeat
// neither the URL's credentials and query, nor the headers, nor the body.
package httpprobe

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/health/health/internal/budget"
	"github.com/health/health/internal/httpcall"
	"github.com/health/health/internal/safetext"
)

const (
	maxBody      = 64 << 10
	maxRedirects = 10
)

// Config configures a [Checker]. The zero value passes on any 2xx.
type Config struct {
	// Statuses are the codes that pass. Empty means 200 to 299.
	Statuses []int

	// Expect is text that the first 64 KiB of the body must contain. No more
	// than that is ever read. Empty means any body.
	Expect string

	// Header is sent with the request; "Host" works too. Nil means none.
	Header http.Header

	// Client supplies TLS settings, a dialer or a proxy. Nil means a plain
	// client, which takes no proxy from the environment.
	Client *http.Client
}

// A StatusError is a failure that came with a response: its status was not one
// of those expected, or its body was wrong. Find it with [errors.As].
type StatusError struct {
	Code int
}

func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprint("status ", e.Code, " ", http.StatusText(e.Code)))
}

// A Checker makes one request for each attempt. It follows up to 10 redirects,
// but none to another scheme, host or port, nor one whose status is expected.
type Checker struct {
	url    string
	cfg    Config
	client *httpcall.Client
}

// New returns a checker for an http or https URL.
func New(url string, cfg Config) *Checker {
	cfg.Statuses, cfg.Header = slices.Clone(cfg.Statuses), cfg.Header.Clone()
	c := &Checker{url: url, cfg: cfg}
	c.client = httpcall.New(cfg.Client, func(next *http.Request, via []*http.Request) bool {
		first := via[0].URL
		return len(via) <= maxRedirects && !c.expects(next.Response.StatusCode) &&
			next.URL.Scheme == first.Scheme && strings.EqualFold(next.URL.Host, first.Host)
	})
	return c
}

// Validate reports every mistake in the URL and the configuration.
func (c *Checker) Validate() error {
	var errs []error
	if _, err := httpcall.Parse(c.url); err != nil {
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
		badName := name == "" || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' })
		if badName || strings.ContainsAny(strings.Join(values, ""), "\r\n\x00") {
			errs = append(errs, fmt.Errorf("httpprobe: header %s has a malformed name, or a line end in its value", safetext.Quote(name)))
		}
	}
	return errors.Join(errs...)
}

// Check makes the request.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	code, body, err := c.client.Get(ctx, c.url, c.cfg.Header, maxBody)
	switch status := (&StatusError{code}); {
	case code == 0:
		err = budget.Blame(ctx, err)
	case !c.expects(code):
		err = status
	case err != nil:
		err = fmt.Errorf("%w, but reading the body: %w", status, budget.Blame(ctx, err))
	case !bytes.Contains(body, []byte(c.cfg.Expect)):
		err = fmt.Errorf("%w, but the body lacks %s", status, safetext.Quote(c.cfg.Expect))
	default:
		return nil
	}
	return fmt.Errorf("GET %s: %w", httpcall.Redact(c.url), err)
}

func (c *Checker) expects(code int) bool {
	if len(c.cfg.Statuses) == 0 {
		return code/100 == 2
	}
	return slices.Contains(c.cfg.Statuses, code)
}
