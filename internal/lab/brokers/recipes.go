package brokers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/health/health/service"
)

// This file holds recipes of docs/consumers.md, word for word. That of Kafka is among the tests.

// A Handler is the application's work on one message.
type Handler func(ctx context.Context, body []byte) error

func pullFromJetStream(ctx context.Context, work *service.Work, orders jetstream.Consumer, handle Handler) error {
	messages, err := orders.Messages(jetstream.PullMaxMessages(1))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for {
		msg, err := messages.Next(jetstream.NextContext(ctx))
		if err != nil {
			return err
		}
		if err := doAndSettle(ctx, work, msg, orders.CachedInfo().Config.AckWait, handle); err != nil {
			return err
		}
	}
}

func doAndSettle(ctx context.Context, work *service.Work, msg jetstream.Msg, ackWait time.Duration, handle Handler) error {
	meta, err := msg.Metadata()
	if err != nil {
		return err
	}
	err = work.Do(ctx, func(ctx context.Context) error { return handle(ctx, msg.Data()) },
		service.MessageID(fmt.Sprint(meta.Sequence.Stream)),
		service.KeepAlive(ackWait/3, func(context.Context) error { return msg.InProgress() }))
	if err != nil {
		return msg.Nak()
	}
	return msg.Ack()
}

func listenToJetStream(ctx context.Context, work *service.Work, orders jetstream.Consumer, handle Handler) error {
	listener, err := orders.Consume(func(msg jetstream.Msg) {
		_ = doAndSettle(ctx, work, msg, orders.CachedInfo().Config.AckWait, handle) // An unsettled message comes again.
	}, jetstream.PullMaxMessages(1))
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, listener.Drain)()
	<-listener.Closed()
	return errors.New("the subscription is closed")
}

func pollPostgres(ctx context.Context, work *service.Work, queue *sql.DB, lease time.Duration, handle Handler) error {
	const take = `UPDATE messages SET tries_left = tries_left - 1, due = now() + make_interval(secs => $1) WHERE id = (
		SELECT id FROM messages WHERE due <= now() AND tries_left > 0 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id, body`
	const postpone = `UPDATE messages SET due = now() + make_interval(secs => $1) WHERE id = $2`
	for {
		var id string
		var body []byte
		err := queue.QueryRowContext(ctx, take, lease.Seconds()).Scan(&id, &body)
		if errors.Is(err, sql.ErrNoRows) {
			time.Sleep(200 * time.Millisecond)
			continue
		} else if err != nil {
			return err
		}
		extend := func(ctx context.Context) error {
			_, err := queue.ExecContext(ctx, postpone, lease.Seconds(), id)
			return err
		}
		err = work.Do(ctx, func(ctx context.Context) error { return handle(ctx, body) },
			service.MessageID(id), service.KeepAlive(lease/3, extend))
		if settling := context.WithoutCancel(ctx); err == nil {
			_, err = queue.ExecContext(settling, "DELETE FROM messages WHERE id = $1", id)
		} else {
			_, err = queue.ExecContext(settling, postpone, 1, id) // Without a pause, this replica would take it again.
		}
		if err != nil {
			return err
		}
	}
}
