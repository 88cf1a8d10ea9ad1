package grpchealth

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"

	"github.com/health/health/drain"
)

// This file follows a server's connections for a drainer, and sends them away when it says so.

// failingLimit is how long a connection outlasts its GOAWAY on a replica whose calls fail. By then
// the client ignores it, or its calls hang. An error lets it try them on another replica.
const failingLimit = 8 * time.Second

// A tracker is the stats handler that tells a drainer of a server's connections.
type tracker struct {
	drainer *drain.Drainer
	sockets *sockets

	// onUnmovable is called for each connection that no GOAWAY can be written to. It may be nil.
	onUnmovable func()
}

// A client is one connection.
type client struct {
	socket
	drainer *drain.Drainer
	tracked *drain.Client // It is nil for a call that has come through ServeHTTP.

	called atomic.Bool // It has made a call other than a probe.
	told   atomic.Bool // It has been sent a GOAWAY.
	gone   atomic.Bool
}

// clientKey finds the client for the health service. A server may have several trackers, so each
// also keeps its own client under the tracker itself.
type clientKey struct{}

// clientOf returns the connection of a call, or nil if the server has no tracker.
func clientOf(ctx context.Context) *client {
	c, _ := ctx.Value(clientKey{}).(*client)
	return c
}

func (t *tracker) TagConn(ctx context.Context, info *stats.ConnTagInfo) context.Context {
	c := &client{drainer: t.drainer}
	if ctx.Value(http.ServerContextKey) != nil {
		// Through ServeHTTP each call looks like a connection, and the drainer sees it anyway.
		c.called.Store(true)
	} else {
		c.socket = t.sockets.take(info.RemoteAddr)
		tracked := make(chan struct{}) // The drainer may call before Track has returned.
		c.tracked = t.drainer.Track(func(failing bool) {
			<-tracked
			c.sendAway(failing)
		})
		close(tracked)
		if c.movable == nil && t.onUnmovable != nil {
			t.onUnmovable()
		}
	}
	if other := clientOf(ctx); other == nil || other.movable == nil {
		ctx = context.WithValue(ctx, clientKey{}, c)
	}
	return context.WithValue(ctx, t, c)
}

func (t *tracker) HandleConn(ctx context.Context, event stats.ConnStats) {
	_, hasEnded := event.(*stats.ConnEnd)
	c, _ := ctx.Value(t).(*client)
	if hasEnded && c != nil && c.tracked != nil {
		c.gone.Store(true)
		c.tracked.Gone()
	}
}

// TagRPC touches the drainer at the first call on each connection.
func (t *tracker) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	c, _ := ctx.Value(t).(*client)
	if c != nil && !c.called.Load() && !t.drainer.IsProbe(asRequest(ctx, info.FullMethodName)) {
		c.called.Store(true)
		t.drainer.Touch()
	}
	return ctx
}

func (*tracker) HandleRPC(context.Context, stats.RPCStats) {}

// asRequest returns as much of a call as tells a probe.
func asRequest(ctx context.Context, method string) *http.Request {
	req := &http.Request{
		Method:     http.MethodPost,
		URL:        &url.URL{Path: method},
		Header:     http.Header{"User-Agent": metadata.ValueFromIncomingContext(ctx, "user-agent")},
		ProtoMajor: 2,
		Body:       http.NoBody,
	}
	return req.WithContext(ctx)
}

func (c *client) sendAway(failing bool) {
	switch {
	case c.movable != nil:
		if failing {
			time.AfterFunc(failingLimit, c.closeIfStillFailing)
		}
		c.goAway()
	case c.raw != nil && failing:
		_ = c.raw.Close() // It fails only if the client has gone already.
	}
}

func (c *client) goAway() {
	c.movable.goAway()
	c.told.Store(true)
}

// closeIfStillFailing spares the streams of a replica that has recovered, for as long as that lasts.
func (c *client) closeIfStillFailing() {
	switch {
	case c.gone.Load():
	case c.tracked.FailsHere():
		_ = c.raw.Close() // It fails only if the client has gone already.
	default:
		time.AfterFunc(failingLimit, c.closeIfStillFailing)
	}
}

// isServedWhileLeaving reports whether the replica is leaving on purpose, and goes on serving
// this connection. A nil client is not known to be served.
func (c *client) isServedWhileLeaving() bool {
	if c == nil {
		return false
	}
	if c.tracked == nil {
		return c.drainer.HasBegun()
	}
	return c.tracked.WillBeMoved()
}

// awaitsGoAway reports whether, besides, a GOAWAY is still to come: ours, or that of the server's stop.
func (c *client) awaitsGoAway() bool {
	if !c.isServedWhileLeaving() || c.told.Load() {
		return false
	}
	return c.movable != nil || c.drainer.HasBegun()
}
