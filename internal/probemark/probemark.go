// Package probemark lets the library's handlers tell a drainer that a request
// is a probe, whatever its path. The word goes through the request's context,
// which middleware passes on even when it wraps the ResponseWriter.
package probemark

import (
	"context"
	"net/http"
)

type key struct{}

// Listen returns a copy of req for which [Mark] calls heard.
func Listen(req *http.Request, heard func()) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), key{}, heard))
}

// Mark says that req is a probe. It allocates nothing.
func Mark(req *http.Request) {
	if heard, ok := req.Context().Value(key{}).(func()); ok {
		heard()
	}
}
