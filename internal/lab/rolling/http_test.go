package rolling

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
)

var order = strings.Repeat("order ", 500)

func serveHandler(r *replica, l net.Listener, h http.HandlerFunc) {
	server := &http.Server{Handler: h, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if r.drainer != nil {
		r.drainer.Attach(server)
	}
	go func() { _ = server.Serve(l) }()
	r.servers = append(r.servers, server)
}

func serveHTTP(work time.Duration) func(*replica, net.Listener) {
	return func(r *replica, l net.Listener) {
		serveHandler(r, l, func(w http.ResponseWriter, req *http.Request) {
			r.served.Add(1)
			body, _ := io.ReadAll(req.Body) // the client notices a short one
			time.Sleep(work)
			_, _ = fmt.Fprint(w, req.ProtoMajor, " ", len(body))
		})
	}
}

// serveUploads leaves each temporary file for the server to remove.
func serveUploads(r *replica, l net.Listener) {
	serveHandler(r, l, func(w http.ResponseWriter, req *http.Request) {
		r.served.Add(1)
		_ = req.ParseMultipartForm(0) // FormFile gives the cause
		file, header, err := req.FormFile("order")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		defer file.Close()
		r.uploads.Store(file.(*os.File).Name(), nil)
		_, _ = fmt.Fprint(w, req.ProtoMajor, " ", header.Size)
	})
}

func upload(http2 bool) func(*testing.T, *service) func() error {
	return func(t *testing.T, s *service) func() error {
		const form = "--x\r\nContent-Disposition: form-data; name=order; filename=order\r\n\r\n%s\r\n--x--\r\n"
		transport, major := &http.Transport{DialContext: s.dial}, 1
		if http2 {
			transport.Protocols, major = onlyHTTP2(), 2
		}
		return post(t, transport, "http://service", fmt.Sprintf(form, order), major)
	}
}

func onlyHTTP2() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

func postHTTP2(t *testing.T, s *service) func() error {
	return post(t, &http.Transport{DialContext: s.dial, Protocols: onlyHTTP2()}, "http://service", order, 2)
}

// post returns an exchange that the client does not retry.
func post(t *testing.T, transport *http.Transport, url, content string, protoMajor int) func() error {
	transport.MaxIdleConnsPerHost = clients
	t.Cleanup(transport.CloseIdleConnections)
	client := &http.Client{Transport: transport}
	return func() error {
		resp, err := client.Post(url, "multipart/form-data; boundary=x", strings.NewReader(content))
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
	return post(t, &http.Transport{DialContext: s.dial}, "http://service", order, 1)
}

// postThroughProxy picks an endpoint for each request, as an ingress does.
func postThroughProxy(t *testing.T, s *service) func() error {
	upstream := &http.Transport{Protocols: onlyHTTP2()}
	t.Cleanup(upstream.CloseIdleConnections)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: upstream,
		Rewrite:   func(req *httputil.ProxyRequest) { req.Out.URL.Scheme, req.Out.URL.Host = "http", s.pick() },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	})
	t.Cleanup(proxy.Close)
	return post(t, new(http.Transport), proxy.URL, order, 2)
}

// serveWebSocket sends news until it should stop, and then needs a while to say
// goodbye.
func serveWebSocket(r *replica, l net.Listener) {
	serveHandler(r, l, func(w http.ResponseWriter, req *http.Request) {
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
		case <-r.stopping:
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
