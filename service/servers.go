package service

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/health/health/drain"
	"github.com/health/health/internal/validate"
)

// This file opens the service's ports.

// A Server is a further one, such as an [http.Server]. If it has the method Validate() error,
// Run calls that first.
type Server = interface {
	Serve(net.Listener) error
	drain.Server
}

// Serve adds a further server, which Run opens at addr and drains. For gRPC, use grpchealth.Join.
//
// An [http.Server] keeps all its settings, and its requests count as the service's traffic. It
// serves TLS if its TLSConfig has a certificate; a TLSConfig without one is a mistake. If it has
// an Addr, addr may be empty.
func (s *Service) Serve(addr string, server Server) {
	if validate.IsNil(server) {
		s.noteMistake(fmt.Errorf("the server at %q is nil", addr))
		return
	}
	if web, isWeb := server.(*http.Server); isWeb {
		s.add(&webServer{port: s.newPort(addr), server: web})
	} else {
		s.add(&otherServer{port: s.newPort(addr), server: server})
	}
}

// frontServers returns Run's server, and the probes' own if they have one.
func (s *Service) frontServers(server *http.Server) (parts []part, _ error) {
	probeAddr := s.settings.probeAddr
	if server != nil {
		parts = append(parts, &webServer{port: s.newPort(""), server: server, hasProbes: probeAddr == ""})
	}
	if probeAddr != "" {
		parts = append(parts, &probeServer{port: s.newPort(probeAddr)})
	}
	if len(parts) == 0 {
		return nil, fmt.Errorf("the HTTP server is nil, so the probes need a port: set Config.ProbeAddr or %s", s.nameOf(probeAddrVariable))
	}
	return parts, nil
}

// A port is the part of a server that listens.
type port struct {
	addr     string
	listen   func(addr string) (net.Listener, error)
	listener net.Listener // It is nil until the port is open.
}

func (s *Service) newPort(addr string) port {
	listen := s.cfg.Listen
	if listen == nil {
		listen = func(addr string) (net.Listener, error) { return net.Listen("tcp", addr) }
	}
	return port{addr: addr, listen: listen}
}

// A listeningPart is one that embeds a port.
type listeningPart interface{ ownPort() *port }

func (p *port) ownPort() *port { return p }

// listenAll opens the ports of all the parts, or none.
func listenAll(parts []part) error {
	for _, part := range parts {
		server, listens := part.(listeningPart)
		if !listens {
			continue
		}
		p := server.ownPort()
		listener, err := p.listen(p.addr)
		if err != nil {
			closeAll(parts)
			if _, isProbes := part.(*probeServer); isProbes {
				return fmt.Errorf("the probes need a port of their own: %w", err)
			}
			return err
		}
		p.listener = listener
	}
	return nil
}

func closeAll(parts []part) {
	for _, part := range parts {
		if server, listens := part.(listeningPart); listens && server.ownPort().listener != nil {
			_ = server.ownPort().listener.Close() // Nothing has been accepted on it.
		}
	}
}

// serveWith runs a server on the open port. details are further keys and values for the log.
func (p *port) serveWith(r *run, serve func(net.Listener) error, details ...any) {
	r.log.Add(slog.LevelInfo, "health service is listening", nil, append([]any{"addr", p.listener.Addr()}, details...)...)
	go func() { r.endWith(p.name(), serve(p.listener)) }()
}

func (p *port) name() string { return "the server at " + cmp.Or(p.addr, "an unnamed port") }

// An otherServer is one of a protocol that the service does not know.
type otherServer struct {
	port
	server Server
}

func (o *otherServer) mistakes() error {
	err := validate.Of(o.server)
	if inner := embeddedHTTPServer(o.server); inner != nil && asksForTLS(inner) {
		err = errors.Join(err, fmt.Errorf("%s embeds an http.Server that has a TLSConfig, which its Serve would ignore: "+
			"give Service.Serve the *http.Server itself", o.name()))
	}
	return err
}

func (o *otherServer) start(r *run) []drain.Part {
	o.serveWith(r, o.server.Serve)
	// An HTTP server may be passing calls on to it, as to a gRPC server's ServeHTTP.
	return []drain.Part{{Name: o.name(), Stage: drain.InnerServers, Server: o.server}}
}
