package httpprobe

import (
	"net/http"
	"net/url"
	"strings"
)

const maxRedirects = 10

// follows reports whether to follow a redirect to next, after the requests in via.
func (c *Checker) follows(next *http.Request, via []*http.Request) bool {
	if len(via) > maxRedirects || c.expects(next.Response.StatusCode) {
		return false
	}
	return sameOrigin(next.URL, via[0].URL)
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host)
}

// whyNotFollowed returns words to put after a status, which say what limit has stopped
// a redirect. It returns "" if none has.
func whyNotFollowed(resp *http.Response) string {
	isRedirect := resp.StatusCode/100 == 3
	to, err := resp.Location()
	switch {
	case !isRedirect || err != nil || resp.Request == nil:
		return ""
	case !sameOrigin(to, resp.Request.URL):
		return ", to another scheme, host or port, which is not followed"
	case redirectsBefore(resp.Request) >= maxRedirects:
		return ", after the 10 redirects that are followed: is it a loop?"
	}
	return ""
}

// redirectsBefore counts the redirects that have led to req.
func redirectsBefore(req *http.Request) int {
	count := 0
	for req != nil && req.Response != nil {
		count++
		req = req.Response.Request
	}
	return count
}
