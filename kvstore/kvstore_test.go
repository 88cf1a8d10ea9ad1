package kvstore_test

// The tests that need an etcd server are in the module internal/lab.

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/health/health"
	"github.com/health/health/kvstore"
)

func Example() {
	client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}}))
	if err != nil {
		log.Fatal(err)
	}
	etcd := kvstore.New(client, kvstore.Config{})

	reg := health.New(health.Config{})
	fmt.Println(reg.Register(health.Check{Name: "etcd", Checker: etcd, Grace: 30 * time.Second}))

	_ = client.Close()
	err = etcd.Check(context.Background())
	fmt.Println(errors.Is(err, kvstore.ErrClientClosed), health.OutcomeOf(err) == health.OutcomeNoGrace)
	// Output:
	// <nil>
	// true true
}

func TestAMissingClientIsARegisterError(t *testing.T) {
	err := health.New(health.Config{}).Register(
		health.Check{Name: "nil", Checker: kvstore.New(nil, kvstore.Config{})},
		health.Check{Name: "bare", Checker: kvstore.New(clientv3.NewCtxClient(t.Context()), kvstore.Config{})})
	assert.ErrorContains(t, err, `check "nil": kvstore: the etcd client is nil`)
	assert.ErrorContains(t, err, `check "bare": kvstore: the etcd client has no connection`)
	assert.ErrorContains(t, kvstore.New(nil, kvstore.Config{}).Check(t.Context()), "client is nil")
}

func TestTuneFillsGapsAndKeepsTheRest(t *testing.T) {
	tuned := kvstore.Tune(clientv3.Config{})
	assert.Equal(t, []time.Duration{10 * time.Second, 3 * time.Second, 5 * time.Second},
		[]time.Duration{tuned.DialKeepAliveTime, tuned.DialKeepAliveTimeout, tuned.DialTimeout})

	option := grpc.WithUserAgent("mine")
	mine := clientv3.Config{
		Username: "u", DialKeepAliveTime: 1, DialKeepAliveTimeout: 2, DialTimeout: 3,
		DialOptions: append(make([]grpc.DialOption, 0, 4), option),
	}
	tuned = kvstore.Tune(mine)
	assert.Same(t, option, tuned.DialOptions[len(tuned.DialOptions)-1], "last, so that it wins")
	assert.Same(t, option, mine.DialOptions[0])
	tuned.DialOptions = mine.DialOptions
	assert.Equal(t, mine, tuned)
}

func TestATunedClientKeepsTryingToReconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		refuse := grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			dials.Add(1)
			return nil, errors.New("refused")
		})
		client, err := clientv3.New(kvstore.Tune(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}, DialOptions: []grpc.DialOption{refuse}}))
		require.NoError(t, err)
		defer client.Close()
		assert.ErrorIs(t, kvstore.New(client, kvstore.Config{}).Check(t.Context()), kvstore.ErrUnreachable)
		time.Sleep(3 * time.Minute)
		for range 10 {
			before := dials.Load()
			time.Sleep(2500 * time.Millisecond) // 2s and gRPC's jitter
			require.Greater(t, dials.Load(), before)
		}
	})
}

func TestIncompleteConfigurationsAreInvalid(t *testing.T) {
	assert.ErrorContains(t, kvstore.New(nil, kvstore.Config{AlarmInterval: -1}).Validate(), "AlarmInterval is negative")
	assert.ErrorContains(t, kvstore.NewFeed(nil, kvstore.FeedConfig{}).Run(t.Context()), "needs both Load and Apply")
	err := kvstore.NewRecord(nil, kvstore.RecordConfig{}).Check(t.Context())
	for _, want := range []string{"client is nil", "Key is empty", "Lease is nil"} {
		assert.ErrorContains(t, err, want)
	}
}
