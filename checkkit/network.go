package checkkit

import (
	"context"
	"net"
	"net/http"
	"net/url"

	"github.com/health/health/internal/anyaddr"
	"github.com/health/health/internal/httpcall"
)

// A DialFunc opens a connection, as [net.Dialer.DialContext] does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// DialAny reaches a name that has any working address. A net.Dialer tries them in turn and
// gives each at least 2s, which a probe does not have. Here the first gets a head start of
// 250ms, and then the others are tried at once.
func DialAny(ctx context.Context, dial DialFunc, network, address string) (net.Conn, error) {
	return anyaddr.Dial(ctx, dial, network, address)
}

// An HTTPClient makes a checker's requests, which differ from an application's. Each uses a
// new connection and leaves nothing running, and no error repeats a secret of the request or
// the text of the answer. It is safe for concurrent use.
type HTTPClient struct{ client *httpcall.Client }

// NewHTTPClient returns a client with the settings of base, which may be nil and is not changed.
// A transport that cannot be copied is used as the application uses it, connections and all.
// A redirect is followed only if follow, which may be nil, allows it.
func NewHTTPClient(base *http.Client, follow func(next *http.Request, via []*http.Request) bool) *HTTPClient {
	return &HTTPClient{httpcall.New(base, follow)}
}

// Get returns the response once its headers have come. The caller closes the body.
func (c *HTTPClient) Get(ctx context.Context, target string, header http.Header) (*http.Response, error) {
	return c.client.Open(ctx, target, header)
}

// ParseURL parses an http or https URL. Its error repeats nothing of it.
func ParseURL(target string) (*url.URL, error) { return httpcall.Parse(target) }

// RedactURL returns the part of a URL that an error may show: the scheme, the host, and the
// path if that is a well-known one, such as /readyz.
func RedactURL(target string) string { return httpcall.Redact(target) }
