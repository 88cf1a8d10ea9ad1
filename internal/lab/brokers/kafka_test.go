package brokers_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/brokers"
	"github.com/health/health/service"
)

type Handler = brokers.Handler

func joinKafkaGroup(ctx context.Context, work *service.Work, options []kgo.Opt, handle Handler) error {
	client, err := kgo.NewClient(append(options, kgo.ConsumerGroup("shop"), kgo.ConsumeTopics("orders"), kgo.AutoCommitMarks())...)
	if err != nil {
		return err
	}
	defer client.Close() // This commits what is marked, and leaves the group.
	for {
		fetches := client.PollRecords(ctx, 1)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			err := work.Do(ctx, func(ctx context.Context) error { return handle(ctx, record.Value) },
				service.MessageID(fmt.Sprint(record.Partition, "/", record.Offset)))
			if err != nil && ctx.Err() == nil {
				err = client.ProduceSync(ctx, &kgo.Record{Topic: "orders.failed", Value: record.Value}).FirstErr()
			}
			if err != nil {
				return err
			}
			client.MarkCommitRecords(record)
		}
	}
}

// kafka is franz-go's own cluster, inside this process.
type kafka struct {
	options  []kfake.Opt
	cluster  *kfake.Cluster
	addr     string
	producer *kgo.Client

	mu         sync.Mutex
	began      time.Time
	rebalances []time.Duration // They are counted from when it began.
}

func startKafka(t *testing.T, _ brokers.Limits) brokers.Broker {
	addr, err := brokers.Ports(lab.Listen).Free()
	require.NoError(t, err)
	k := &kafka{addr: addr.String(), began: time.Now()}
	k.options = []kfake.Opt{kfake.Ports(addr.Port), kfake.DataDir(t.TempDir()), kfake.SeedTopics(6, "orders", "orders.failed")}
	k.cluster, err = kfake.NewCluster(k.options...)
	require.NoError(t, err)
	k.producer, err = kgo.NewClient(kgo.SeedBrokers(k.addr), kgo.ProducerLinger(0), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	require.NoError(t, err)
	return k
}

func (k *kafka) Publish(ctx context.Context, body []byte) error {
	return k.producer.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: body}).FirstErr()
}

func (k *kafka) Connect(handle Handler) (brokers.Client, error) {
	noteRebalance := func(context.Context, *kgo.Client, map[string][]int32) {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.rebalances = append(k.rebalances, time.Since(k.began))
	}
	options := []kgo.Opt{
		kgo.SeedBrokers(k.addr), kgo.OnPartitionsAssigned(noteRebalance),
		kgo.HeartbeatInterval(300 * time.Millisecond), kgo.FetchMaxWait(500 * time.Millisecond),
	}
	session := func(ctx context.Context, work *service.Work) error { return joinKafkaGroup(ctx, work, options, handle) }
	return brokers.Client{Session: session, Close: func() {}}, nil
}

func (k *kafka) Restart(downFor time.Duration) (err error) {
	k.cluster.Close()
	time.Sleep(downFor)
	k.cluster, err = kfake.NewCluster(k.options...)
	return err
}

func (k *kafka) Close() {
	k.producer.Close()
	if k.cluster != nil {
		k.cluster.Close()
	}
}

// failedMessages returns how many different messages the recipe has set aside, once that is as many as wanted.
func (k *kafka) failedMessages(t *testing.T, want int) int {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.addr), kgo.ConsumeTopics("orders.failed"))
	require.NoError(t, err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	seen := map[string]bool{}
	for len(seen) < want && ctx.Err() == nil {
		client.PollFetches(ctx).EachRecord(func(record *kgo.Record) { seen[string(record.Value)] = true })
	}
	return len(seen)
}

func (k *kafka) hasRebalancedBetween(from, to time.Duration) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(k.rebalances, func(at time.Duration) bool { return from < at && at < to })
}
