package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/health/health"
	"github.com/health/health/drain"
	"github.com/health/health/internal/validate"
)

// A Server is a further one, such as an [http.Server]. If it has the method Validate() error,
// Run calls that first.
type Server interface {
	Serve(net.Listener) error
	drain.Server
}

type listening struct {
	Server
	addr string
}

// Serve adds a further server, which Run opens at addr and drains. For gRPC, use grpchealth.Join.
func (s *Service) Serve(addr string, server Server) {
	s.add(addr, func(p *parts) error {
		if validate.IsNil(server) {
			return fmt.Errorf("the server at %q is nil", addr)
		}
		if web, isWeb := server.(*http.Server); isWeb && s.drainer != nil {
			s.drainer.Attach(web)
		}
		p.servers = append(p.servers, listening{server, addr})
		return validate.Of(server)
	})
}

// partingTime is how long runners have to return, after the drain.
const partingTime = 3 * time.Second

// Run serves until ctx ends, and then drains. It returns every mistake before it opens a
// port, and may be called only once. It also drains, and returns an error, when a server or a
// Runner ends by itself.
//
// /readyz, /livez, /startupz and, with peers, /witness are answered ahead of server's Handler.
// It serves TLS if it has a TLSConfig with a certificate. If the replica is not live when ctx ends,
// the log gets the goroutines' stacks, and Run returns an error: exit with a code other than 0.
func (s *Service) Run(ctx context.Context, server *http.Server) error {
	s.mu.Lock()
	p, again := s.parts, s.running
	s.running = true
	s.mu.Unlock()
	if again {
		return errors.New("service: Run has been called already")
	}
	defer s.reg.Close()
	if err := s.check(p, server); err != nil {
		return fmt.Errorf("service: %w", err)
	}
	front := &webServer{Server: server}
	servers := append(slices.Clone(p.servers), listening{front, cmp.Or(server.Addr, map[bool]string{false: ":http", true: ":https"}[front.hasTLS()])})
	listeners, err := s.listen(servers)
	if err != nil {
		return fmt.Errorf("service: %w", err)
	}
	server.Handler = s.handler(cmp.Or[http.Handler](server.Handler, http.DefaultServeMux))
	s.drainer.Attach(server)

	// Not ctx itself: requests need what is kept while the replica drains.
	work, stopWork := context.WithCancel(context.WithoutCancel(ctx))
	steps, stopSteps := context.WithCancel(work)
	defer stopSteps()
	ended := make(chan error, len(p.runners)+len(servers))
	var runners sync.WaitGroup
	for name, runner := range p.runners {
		runners.Go(func() { ended <- endOf(name, runner.Run(work)) })
	}
	s.reg.Start()
	var stoppers []drain.Server
	for i, l := range servers {
		go func() { ended <- endOf("the server at "+l.addr, l.Serve(listeners[i])) }()
		if l.Server != front {
			stoppers = append(stoppers, l.Server)
		}
	}
	for _, l := range p.loops {
		go l.run(steps)
		stoppers = append(stoppers, l.stopper(stopSteps))
	}
	go s.announce(listeners) // a log that blocks must not hide the signal

	select {
	case <-ctx.Done():
	case err = <-ended:
	}
	err = errors.Join(err, s.drainer.Shutdown(front.after(stoppers)...))
	stopWork()
	parted := make(chan struct{})
	go func() { runners.Wait(); close(parted) }()
	select {
	case <-parted:
	case <-time.After(partingTime):
		err = errors.Join(err, errors.New("service: a Runner has not returned"))
	}
	return err
}

func endOf(what string, err error) error {
	return fmt.Errorf("service: %s has ended: %w", what, cmp.Or(err, errors.New("without an error")))
}

func (s *Service) check(p parts, server *http.Server) error {
	errs := slices.Clone(p.mistakes)
	if server == nil {
		errs = append(errs, errors.New("the HTTP server is nil"))
	}
	for _, l := range p.loops {
		for _, name := range l.needs {
			if _, found := s.reg.Result(name); !found && !slices.Contains(p.names, name) {
				errs = append(errs, fmt.Errorf("the loop %q needs %q, which is no check", l.name, name))
			}
		}
	}
	return errors.Join(errs...)
}

func (s *Service) listen(servers []listening) (listeners []net.Listener, _ error) {
	listen := s.cfg.Listen
	if listen == nil {
		listen = func(addr string) (net.Listener, error) { return net.Listen("tcp", addr) }
	}
	for _, server := range servers {
		l, err := listen(server.addr)
		if err != nil {
			for _, l := range listeners {
				_ = l.Close()
			}
			return nil, err
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}

func (s *Service) announce(listeners []net.Listener) {
	for _, l := range listeners {
		s.reg.Logger().Info("health service is listening", "addr", l.Addr())
	}
	if name, _ := s.reg.Variable("PEERS"); s.fleet == nil {
		s.reg.Logger().Warn("health service has no peers: a shared outage takes every replica out, and failing requests take none out", "variable", name)
	}
}

// handler has no ServeMux before app, which would clean paths and redirect.
func (s *Service) handler(app http.Handler) http.Handler {
	probes, app := http.NewServeMux(), s.requests.Wrap(app)
	s.reg.Mount(probes)
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch first, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/"); {
		case first == "readyz" || first == "livez" || first == "startupz":
			probes.ServeHTTP(w, req)
		case req.URL.Path == "/witness" && s.fleet != nil:
			s.fleet.ServeHTTP(w, req)
		default:
			app.ServeHTTP(w, req)
		}
	})
}

// stopper waits for the step in hand, unless that is known to be stuck.
func (l *loop) stopper(stopSteps func()) drain.Server {
	return drain.ServerFunc(func(ctx context.Context) error {
		stopSteps()
		if res, _ := l.reg.Result(l.name); res.Status == health.Fail {
			return fmt.Errorf("the loop %q is stuck", l.name)
		}
		select {
		case <-l.ended:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// A webServer has the probes, so it stops after all else.
type webServer struct {
	*http.Server
	others sync.WaitGroup
}

func (w *webServer) hasTLS() bool {
	c := w.TLSConfig
	return c != nil && (len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetConfigForClient != nil)
}

func (w *webServer) Serve(l net.Listener) error {
	if w.hasTLS() {
		return w.ServeTLS(l, "", "")
	}
	return w.Server.Serve(l)
}

// after returns all that is to be stopped.
func (w *webServer) after(others []drain.Server) []drain.Server {
	all := []drain.Server{w}
	w.others.Add(len(others))
	for _, other := range others {
		all = append(all, drain.ServerFunc(func(ctx context.Context) error {
			defer w.others.Done()
			err := other.Shutdown(ctx)
			if closer, ok := other.(io.Closer); ok && ctx.Err() != nil {
				_ = closer.Close() // the timeout is what to report
			}
			return err
		}))
	}
	return all
}

func (w *webServer) Shutdown(ctx context.Context) error {
	w.others.Wait()
	return w.Server.Shutdown(ctx)
}
