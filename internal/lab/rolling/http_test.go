package rolling

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/health/health/drain"
)

var order = strings.Repeat("order ", 500)

func serveHandler(r *replica, l net.Listener, h http.HandlerFunc) drain.Server {
	server := &http.Server{Handler: r.drainer.Wrap(h), ConnState: r.drainer.ConnState, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	return server
}

func serveHTTP(r *replica, l net.Listener) drain.Server {
	return serveHandler(r, l, func(w http.ResponseWriter, req *http.Request) {
		r.served.Add(1)
		body, _ := io.ReadAll(req.Body) // the client notices a short one
		_, _ = fmt.Fprint(w, req.ProtoMajor, " ", len(body))
	})
}

// post returns an exchange that the client does not retry.
func post(t *testing.T, transport *http.Transport, url string, protoMajor int) func() error {
	transport.MaxIdleConnsPerHost = clients
	t.Cleanup(transport.CloseIdleConnections)
	client := &http.Client{Transport: transport}
	return func() error {
		resp, err := client.Post(url, "text/plain", strings.NewReader(order))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if string(body) != fmt.Sprint(protoMajor, " ", len(order)) {
			return errors.Join(err, fmt.Errorf("%s: %s", resp.Status, body))
		}
		return err
	}
}

func postDirectly(t *testing.T, s *service) func() error {
	return post(t, &http.Transport{DialContext: s.dial}, "http://service", 1)
}

// postThroughProxy picks an endpoint for each request, as an ingress does.
func postThroughProxy(t *testing.T, s *service) func() error {
	upstream := &http.Transport{Protocols: new(http.Protocols)}
	upstream.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(upstream.CloseIdleConnections)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: upstream,
		Rewrite:   func(req *httputil.ProxyRequest) { req.Out.URL.Scheme, req.Out.URL.Host = "http", s.pick() },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	})
	t.Cleanup(proxy.Close)
	return post(t, new(http.Transport), proxy.URL, 2)
}

// serveWebSocket sends news until it should stop, and then needs a while to say
// goodbye.
func serveWebSocket(r *replica, l net.Listener) drain.Server {
	return serveHandler(r, l, func(w http.ResponseWriter, req *http.Request) {
		conn, err := new(websocket.Upgrader).Upgrade(w, req, nil)
		if err != nil {
			return
		}
		defer conn.Close()
		if r.sendNews(func() error { return conn.WriteMessage(websocket.TextMessage, []byte("news")) }) == nil {
			_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseGoingAway, ""))
			_, _, _ = conn.ReadMessage() // the client's goodbye
		}
	})
}

// sendNews is a session that outlasts a drain's wait, unless it is told to end.
func (r *replica) sendNews(send func() error) error {
	for tick, end := time.Tick(10*time.Millisecond), time.After(2500*time.Millisecond); ; {
		select {
		case <-tick:
			r.served.Add(1)
			if err := send(); err != nil {
				return err
			}
		case <-r.drainer.Stopping():
			time.Sleep(200 * time.Millisecond) // its last work
			return send()
		case <-end:
			return nil
		}
	}
}

func talkWebSocket(_ *testing.T, s *service) func() error {
	dialer := websocket.Dialer{NetDialContext: s.dial}
	return func() error {
		conn, resp, err := dialer.Dial("ws://service", nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer resp.Body.Close()
		for err == nil {
			_, _, err = conn.ReadMessage()
		}
		if websocket.IsCloseError(err, websocket.CloseGoingAway) {
			return nil
		}
		return err
	}
}
