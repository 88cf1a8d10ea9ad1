// Package brokers puts the manual's consumers through faults, on real brokers.
//
// Three replicas run in this process, with real ports and a witness. They write to a store that
// is a switch for each of them, and that records which messages have been handled.
package brokers

import (
	"context"
	"database/sql"
	"net"
	"time"

	"github.com/health/health/service"
)

// A Broker has one queue. Its messages' bodies are numbers.
type Broker interface {
	Publish(ctx context.Context, body []byte) error

	// Connect gives a replica a client of its own.
	Connect(handle Handler) (Client, error)

	// Restart stops the broker, and starts it again after that time.
	Restart(downFor time.Duration) error

	Close()
}

// A Client is one replica's connection to a broker.
type Client struct {
	Session func(context.Context, *service.Work) error
	Close   func()
}

// Limits are those of a queue.
type Limits struct {
	Deliveries int           // A message is given up after this many.
	Deadline   time.Duration // It is delivered again if it is not settled within this time.
}

// PostgresSchema makes the table of [PostgresSession].
const PostgresSchema = `CREATE TABLE messages (
	id bigserial PRIMARY KEY, body bytea, tries_left int DEFAULT 5, due timestamptz DEFAULT now())`

// PostgresSession is the manual's consumer of a table.
func PostgresSession(queue *sql.DB, lease time.Duration, handle Handler) func(context.Context, *service.Work) error {
	return func(ctx context.Context, work *service.Work) error {
		return pollPostgres(ctx, work, queue, lease, handle)
	}
}

// Ports gives listeners on loopback. A port must stay free while its listener is closed for a restart.
type Ports func() (net.Listener, error)

// Free returns the address of a port that nobody listens on.
func (p Ports) Free() (*net.TCPAddr, error) {
	listener, err := p()
	if err != nil {
		return nil, err
	}
	return listener.Addr().(*net.TCPAddr), listener.Close()
}
