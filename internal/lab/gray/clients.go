package gray

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/types/known/emptypb"
)

// keptConnections is how many clients a cell has, each with a connection of its own.
const keptConnections = 10 * replicas

// A Client is a way to send requests. None sends a request again that a server may have begun.
type Client string

// These are the kinds of client.
const (
	NewConnections Client = "new-connection"
	KeepAlive      Client = "keep-alive"
	HTTP2          Client = "HTTP/2"
	GRPC           Client = "gRPC"
)

// Clients returns every kind.
func Clients() []Client { return []Client{NewConnections, KeepAlive, HTTP2, GRPC} }

// A caller sends one request, and returns the name of the replica that has answered, if one has.
type caller func(ctx context.Context, route string) (replica string, err error)

// callers returns the cell's clients of a fleet. They are closed when the cell ends.
func (c Cell) callers(f *Fleet) ([]caller, error) {
	if c.Column.ServiceConfig != "" && !c.Row.TwoTiers {
		return c.balancingCallers(f)
	}
	dial := DialFunc(func(ctx context.Context, _ string) (net.Conn, error) {
		if c.Client == GRPC {
			return f.dialService(ctx, grpcPort)
		}
		return f.dialService(ctx, httpPort)
	})
	if c.Column.UsesHAProxy {
		addr, err := f.startHAProxy(c.Client)
		if err != nil {
			return nil, err
		}
		dial = func(ctx context.Context, _ string) (net.Conn, error) { return f.world.Dial(ctx, addr) }
	}
	var callers []caller
	for range keptConnections {
		if c.Client != GRPC {
			callers = append(callers, c.httpCaller(f.ctx, dial))
			continue
		}
		conn, err := newChannel(dial, "passthrough:///shop")
		if err != nil {
			return nil, err
		}
		callers = append(callers, grpcCaller(f.ctx, conn))
	}
	return callers, nil
}

// balancingCallers returns one channel for all of the load, which gives its policy the most to judge by.
func (c Cell) balancingCallers(f *Fleet) ([]caller, error) {
	conn, names, err := newBalancingChannel(f.world.Dial, c.Column.ServiceConfig, addrsOf(f.endpoints(), grpcPort))
	if err != nil {
		return nil, err
	}
	return []caller{grpcCaller(f.ctx, conn)}, f.follow(grpcPort, func(addrs []string) error {
		names.UpdateState(resolved(addrs))
		return nil
	})
}

func (c Cell) httpCaller(lifetime context.Context, dial DialFunc) caller {
	transport := &http.Transport{DialContext: dial.forHTTP, DisableKeepAlives: c.Client == NewConnections}
	if c.Client == HTTP2 {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	context.AfterFunc(lifetime, transport.CloseIdleConnections)
	return func(ctx context.Context, route string) (string, error) {
		// Go's client would send a GET again after a broken connection, but not a POST.
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://shop"+route, nil)
		if err != nil {
			return "", err
		}
		if c.Row.Bodies {
			req.Body = io.NopCloser(strings.NewReader("{}"))
			req.ContentLength = 2
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		_, err = io.Copy(io.Discard, resp.Body)
		if resp.StatusCode != http.StatusOK {
			err = errors.New(resp.Status)
		}
		return resp.Header.Get(replicaHeader), err
	}
}

func grpcCaller(lifetime context.Context, conn *grpc.ClientConn) caller {
	context.AfterFunc(lifetime, func() { _ = conn.Close() })
	return func(ctx context.Context, route string) (string, error) {
		var trailer metadata.MD
		err := conn.Invoke(ctx, route, &emptypb.Empty{}, &emptypb.Empty{}, grpc.Trailer(&trailer))
		return strings.Join(trailer.Get(replicaHeader), ""), err
	}
}

func newChannel(dial DialFunc, target string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, append(opts,
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableRetry(),
	)...)
}

func newBalancingChannel(dial DialFunc, config string, addrs []string) (*grpc.ClientConn, *manual.Resolver, error) {
	names := manual.NewBuilderWithScheme("endpoints")
	names.InitialState(resolved(addrs))
	conn, err := newChannel(dial, "endpoints:///shop", grpc.WithResolvers(names), grpc.WithDefaultServiceConfig(config))
	if err != nil {
		return nil, nil, err
	}
	conn.Connect()
	return conn, names, nil
}

func resolved(addrs []string) resolver.State {
	var state resolver.State
	for _, addr := range addrs {
		state.Endpoints = append(state.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: addr}}})
	}
	return state
}
