package drain

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/health/health/internal/usercode"
	"github.com/health/health/internal/validate"
)

// A Server is anything that stops as an [http.Server] does. If it also has the
// method Close() error, that is called when time runs out.
type Server interface {
	Shutdown(ctx context.Context) error
}

// ServerFunc makes a [Server] of a function.
type ServerFunc func(ctx context.Context) error

// Shutdown calls f.
func (f ServerFunc) Shutdown(ctx context.Context) error { return f(ctx) }

// A Stage says when a part of the process is stopped.
type Stage int

// The stages of a shutdown, in their order. The parts of one stage stop together.
const (
	// Intake is for whatever fetches work, such as a consumer. It is told to stop as
	// readiness turns off, and has until the end of Work to do so. Meanwhile the
	// servers' clients are sent away.
	Intake Stage = iota - 1

	// Servers begins when requests have stopped arriving. It is the zero value.
	Servers

	// InnerServers is for those whose calls may come through an HTTP server, as gRPC's
	// do through ServeHTTP. Such a server cannot drain those calls, so if the drainer
	// has seen one, this stage waits for the end of Servers. Otherwise it follows in a moment.
	InnerServers

	// Work is for waiting for the work in hand, once every handler has returned.
	Work

	// Kept is for what requests and work have needed until now, such as a cache's feed.
	Kept

	// Probes is for a server that only answers probes. It shares 3s with Kept, which
	// may reach past Timeout by an eighth of that.
	Probes
)

// A Part is a [Server] with a stage and a name.
type Part struct {
	Server

	// Stage says when it is stopped. Zero means Servers.
	Stage Stage

	// Name stands for it in errors. Empty means its place among Shutdown's arguments.
	Name string
}

// partsOf gives each server a stage and a name.
func partsOf(servers []Server) ([]Part, error) {
	parts := make([]Part, len(servers))
	for i, server := range servers {
		part, isPart := server.(Part)
		if !isPart {
			part = Part{Server: server}
		}
		if part.Name == "" {
			part.Name = fmt.Sprint("server ", i+1)
		}
		if validate.IsNil(part.Server) {
			return nil, errors.New("drain: a server is nil")
		}
		if part.Stage < Intake || part.Stage > Probes {
			return nil, fmt.Errorf("drain: %s has the unknown stage %d", part.Name, part.Stage)
		}
		parts[i] = part
	}
	return parts, nil
}

// stop shuts the part down, and closes it by force when ctx ends. It returns then,
// whatever the part does.
func (p Part) stop(ctx context.Context, began time.Time) error {
	result := make(chan error, 1)
	go usercode.Run(func() error { return p.Shutdown(ctx) }, func(err error) { result <- err })
	select {
	case err := <-result:
		if err == nil || p.lostSharedListener(err) {
			return nil
		}
		if ctx.Err() == nil {
			return fmt.Errorf("drain: %s: %w", p.Name, err)
		}
	case <-ctx.Done():
	}
	if closer, ok := p.Server.(io.Closer); ok {
		go closer.Close() //nolint:errcheck // It may block too, and the timeout is what to report.
	}
	deadline, _ := ctx.Deadline()
	return fmt.Errorf("drain: %s: still busy after %v: %w", p.Name, deadline.Sub(began).Round(time.Millisecond), ctx.Err())
}

// lostSharedListener reports whether err only says that another server, which shares
// this one's listener, has closed it first.
func (p Part) lostSharedListener(err error) bool {
	_, isHTTP := p.Server.(*http.Server)
	return isHTTP && errors.Is(err, net.ErrClosed)
}
