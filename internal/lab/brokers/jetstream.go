package brokers

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/health/health/service"
)

// A Style is a way to consume from JetStream.
type Style int

// The styles.
const (
	Pulling  Style = iota // This is the manual's first recipe.
	Callback              // This is its second.
	Plain                 // This one pulls without Work.Do.
)

// JetStream is nats-server, inside this process.
type JetStream struct {
	style   Style
	options server.Options
	server  *server.Server
	admin   jetstream.JetStream
}

// StartJetStream returns once the stream and its consumer exist.
func StartJetStream(ctx context.Context, ports Ports, style Style, limits Limits) (_ *JetStream, err error) {
	addr, err := ports.Free()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "jetstream")
	if err != nil {
		return nil, err
	}
	j := &JetStream{style: style}
	j.options = server.Options{Host: "127.0.0.1", Port: addr.Port, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true}
	defer func() {
		if err != nil {
			j.Close()
		}
	}()
	if err := j.start(); err != nil {
		return nil, err
	}
	if j.admin, err = j.dial(); err != nil {
		return nil, err
	}
	stream, err := j.admin.CreateStream(ctx, jetstream.StreamConfig{Name: "orders"})
	if err != nil {
		return nil, err
	}
	_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "shop", MaxDeliver: limits.Deliveries, AckWait: limits.Deadline})
	return j, err
}

func (j *JetStream) start() (err error) {
	if j.server, err = server.NewServer(j.options.Clone()); err != nil {
		return err
	}
	j.server.Start()
	if !j.server.ReadyForConnections(time.Minute) {
		return errors.New("nats-server has not started")
	}
	return nil
}

func (j *JetStream) stop() {
	if j.server != nil {
		j.server.Shutdown()
		j.server.WaitForShutdown()
	}
}

func (j *JetStream) dial() (jetstream.JetStream, error) {
	conn, err := nats.Connect(j.server.ClientURL(), nats.MaxReconnects(-1), nats.Timeout(time.Minute))
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

// Publish sends a message. Sending it again adds no second one.
func (j *JetStream) Publish(ctx context.Context, body []byte) error {
	_, err := j.admin.Publish(ctx, "orders", body, jetstream.WithMsgID(string(body)))
	return err
}

// Connect gives a replica a connection of its own.
func (j *JetStream) Connect(handle Handler) (Client, error) {
	js, err := j.dial()
	if err != nil {
		return Client{}, err
	}
	orders, err := js.Consumer(context.Background(), "orders", "shop")
	if err != nil {
		js.Conn().Close()
		return Client{}, err
	}
	recipe := map[Style]func(context.Context, *service.Work, jetstream.Consumer, Handler) error{
		Pulling: pullFromJetStream, Callback: listenToJetStream, Plain: pullPlainly,
	}[j.style]
	session := func(ctx context.Context, work *service.Work) error { return recipe(ctx, work, orders, handle) }
	return Client{Session: session, Close: js.Conn().Close}, nil
}

// plainTimeout is how long a plain consumer gives a message.
const plainTimeout = 5 * time.Second

// pullPlainly is a careful consumer without this library. It finishes its message at a shutdown.
func pullPlainly(ctx context.Context, _ *service.Work, orders jetstream.Consumer, handle Handler) error {
	messages, err := orders.Messages(jetstream.PullMaxMessages(1))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ctx.Err() == nil {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), plainTimeout)
		settle := msg.Ack
		if handle(limited, msg.Data()) != nil {
			settle = msg.Nak
		}
		cancel()
		if err := settle(); err != nil {
			return err
		}
	}
	return nil
}

// Restart keeps the stream, which is on disk.
func (j *JetStream) Restart(downFor time.Duration) error {
	j.stop()
	time.Sleep(downFor)
	return j.start()
}

// Close stops the server, and deletes its data.
func (j *JetStream) Close() {
	if j.admin != nil {
		j.admin.Conn().Close()
	}
	j.stop()
	_ = os.RemoveAll(j.options.StoreDir) // It is a temporary directory.
}
