package drain

import (
	"context"
	"net"
	"net/http"
	"time"
)

// Many programs give their server the signal's context as its BaseContext, so that
// handlers end with the process. But a drain goes on serving after the signal, and each
// of those requests would begin with a context that has ended. This file postpones that end.

// drainLag is how soon after a context's end a drain must begin, for the two to have one cause.
const drainLag = time.Second

// postponeContexts keeps the server's own contexts from ending requests during a drain.
func (d *Drainer) postponeContexts(server *http.Server) {
	if base := server.BaseContext; base != nil {
		server.BaseContext = func(l net.Listener) context.Context { return d.postponeEnd(base(l)) }
	}
	if forConn := server.ConnContext; forConn != nil {
		server.ConnContext = func(base context.Context, conn net.Conn) context.Context {
			ctx := forConn(base, conn)
			if ctx != nil && ctx.Value(http.ServerContextKey) == nil { // It does not descend from base.
				return d.postponeEnd(ctx)
			}
			return ctx
		}
	}
}

// A postponedContext has the values of the original one, and an end of its own.
type postponedContext struct {
	context.Context
	original context.Context
	values   context.Context
}

type originalKey struct{}

func (c postponedContext) Value(key any) any { // The signature is Context's.
	if key == (originalKey{}) {
		return c.original
	}
	if value := c.values.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

// postponeEnd returns a context that ends a second after ctx does, or if a drain has
// begun by then, just before that drain's time is up. Contexts that end together share
// one watcher, so a connection leaves nothing behind.
func (d *Drainer) postponeEnd(ctx context.Context) context.Context {
	if ctx == nil || ctx.Done() == nil {
		return ctx
	}
	later, end := context.WithCancelCause(context.Background())
	shared, known := d.postponed.LoadOrStore(ctx.Done(), later)
	if known {
		end(nil)
	} else {
		context.AfterFunc(ctx, func() {
			select {
			case <-time.After(drainLag):
			case <-d.lastCall:
			}
			if d.HasBegun() {
				<-d.lastCall
			}
			end(context.Cause(ctx))
			d.postponed.Delete(ctx.Done())
		})
	}
	return postponedContext{shared.(context.Context), ctx, context.WithoutCancel(ctx)}
}

// endWhenStopping is for a request that has no end of its own, and so relies on the end
// that was postponed. It gets that end when the servers stop.
func (d *Drainer) endWhenStopping(req *http.Request) (_ *http.Request, release func()) {
	original, isPostponed := req.Context().Value(originalKey{}).(context.Context)
	if !isPostponed {
		return req, func() {}
	}
	ctx, cancel := context.WithCancel(req.Context())
	stopWatching := context.AfterFunc(original, func() {
		select {
		case <-d.stopping:
			cancel()
		case <-ctx.Done():
		}
	})
	return req.WithContext(ctx), func() {
		stopWatching()
		cancel()
	}
}
