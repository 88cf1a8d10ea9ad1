// Package kvstore checks etcd through the application's own client, so that it
// tests the connection, credentials and endpoints that the application uses.
//
// [New] checks that a quorum can be reached. Pass the client's configuration
// through [Tune] first, or the client itself may prolong an outage.
//
// The checkers here only read, and never close or reconfigure the client.
package kvstore

import (
	"cmp"
	"context"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Config configures a [Checker]. The zero value works.
type Config struct {
	// Key is the key to read. It need not exist, and the client need not be
	// allowed to read it. It is used as it is, without the prefix of a namespace
	// wrapper. Empty means "health".
	Key string
}

// A Checker passes while the client can make a linearizable read, which takes a
// leader and a quorum. When healthy it sends one request for each attempt. It
// rides out a leader election, and the loss of a minority of members, within a
// Timeout of 3s.
//
// Its errors wrap [ErrUnreachable], [ErrNoQuorum], [ErrTimeout],
// [ErrCredentials] or [ErrClientClosed]; a rarer one, such as "too many
// requests", is etcd's own.
type Checker struct {
	client *clientv3.Client
	key    string
}

// New returns a checker for the cluster that client talks to.
func New(client *clientv3.Client, cfg Config) *Checker {
	return &Checker{client, cmp.Or(cfg.Key, "health")}
}

// Validate reports a missing client.
func (c *Checker) Validate() error { return validateClient(c.client) }

// Check makes the read.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	kv := pb.NewKVClient(c.client.ActiveConnection())
	_, err := hedge(ctx, c.client, func(ctx context.Context) (*pb.RangeResponse, error) {
		return kv.Range(ctx, &pb.RangeRequest{Key: []byte(c.key), CountOnly: true})
	})
	// etcd confirms the quorum before it looks at permissions.
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return nil
	}
	return err
}

func validateClient(client *clientv3.Client) error {
	switch {
	case client == nil:
		return errors.New("kvstore: the etcd client is nil")
	case client.ActiveConnection() == nil:
		return errors.New("kvstore: the etcd client has no connection; create it with clientv3.New")
	}
	return nil
}
