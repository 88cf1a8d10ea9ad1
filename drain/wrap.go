package drain

import (
	"net/http"
	"strings"
	"time"

	"github.com/health/health/internal/probemark"
)

// Wrap returns a handler that lets the drainer see next's requests. Shutdown
// waits for each of them to return, also one that has hijacked its connection,
// as a WebSocket does. During Shutdown it tells keep-alive clients to reconnect,
// which takes them elsewhere.
func (d *Drainer) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		d.running.Add(1)
		defer d.leave()
		if began := d.began.Load(); began != nil {
			// Saying so in a response is safe. Closing an idle connection, as
			// SetKeepAlivesEnabled does, races with the client's next request.
			if d.maySendAway(req, *began) {
				w.Header().Set("Connection", "close")
			}
			if !d.cfg.IsProbe(req) {
				v := d.traffic.arrive()
				defer d.traffic.settle(v, false)
				req = probemark.Listen(req, func() { d.traffic.settle(v, true) })
			}
		}
		next.ServeHTTP(w, req)
	})
}

func (d *Drainer) leave() {
	if d.running.Add(-1) == 0 && d.began.Load() != nil {
		select {
		case d.idle <- struct{}{}:
		default:
		}
	}
}

// maySendAway reports whether the response can end its connection without
// costing a request. In HTTP/2 that is a GOAWAY, which refuses the other requests
// that are on their way, and a proxy cannot send one again whose body it has
// passed on.
func (d *Drainer) maySendAway(req *http.Request, began time.Time) bool {
	if req.ProtoMajor < 2 {
		return req.Header.Get("Upgrade") == ""
	}
	if req.ContentLength != 0 {
		d.sawHTTP2Body.Store(true)
	}
	return !d.sawHTTP2Body.Load() && time.Since(began) >= d.cfg.Delay
}

func isProbe(req *http.Request) bool {
	for _, route := range []string{"/readyz", "/livez", "/startupz", "/healthz", "/metrics", "/witness", "/v2/health"} {
		if rest, ok := strings.CutPrefix(req.URL.Path, route); ok && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	modelProbe := strings.HasPrefix(req.URL.Path, "/v2/models/") && strings.HasSuffix(req.URL.Path, "/ready")
	return modelProbe || strings.HasPrefix(req.UserAgent(), "kube-probe/")
}
