package kvstore

import (
	"context"
	"errors"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// RecordConfig configures a [Record]. Key and Lease are required.
type RecordConfig struct {
	// Key is where this replica announces itself.
	Key string

	// Lease returns the lease that the key should be under now, such as the Lease
	// method of a concurrency.Session. It must be safe for concurrent use.
	Lease func() clientv3.LeaseID

	// Value is what the key should hold. Empty means anything.
	Value string
}

// A Record is a checker that this replica's key exists under its own lease, where
// other code writes it. Otherwise use a [Registration], which also mends it.
//
// Watching the session is no substitute: its Done channel stays open when the
// key is deleted or overwritten, and closes late when the lease expires.
//
// Its errors wrap [ErrRecordMissing], [ErrRecordReplaced], or one of the causes
// that a [Checker] gives.
type Record struct {
	client *clientv3.Client
	cfg    RecordConfig
}

// NewRecord returns a checker for a key that the application writes and keeps alive.
func NewRecord(client *clientv3.Client, cfg RecordConfig) *Record { return &Record{client, cfg} }

// Validate reports what is missing from the configuration.
func (r *Record) Validate() error {
	errs := []error{validateClient(r.client)}
	if r.cfg.Key == "" {
		errs = append(errs, errors.New("kvstore: RecordConfig.Key is empty"))
	}
	if r.cfg.Lease == nil {
		errs = append(errs, errors.New("kvstore: RecordConfig.Lease is nil"))
	}
	return errors.Join(errs...)
}

// Check reads the key.
func (r *Record) Check(ctx context.Context) error {
	if err := r.Validate(); err != nil {
		return err
	}
	return readRecord(ctx, r.client, r.cfg.Key, r.judge)
}

// readRecord returns what judge makes of a key, or why it cannot be read.
func readRecord(
	ctx context.Context, client *clientv3.Client, key string, judge func([]*mvccpb.KeyValue) error,
) error {
	resp, err := read(ctx, client, &pb.RangeRequest{Key: []byte(key)})
	if err == nil && judge(resp.Kvs) == nil {
		return nil
	}
	if err != nil && !errors.Is(err, rpctypes.ErrPermissionDenied) {
		return err
	}
	// The raw read bypasses a namespace on client.KV, so look there too.
	resp, err = readWrapped(ctx, client, key)
	if err != nil {
		return refused("reading", key, err)
	}
	return judge(resp.Kvs)
}

func (r *Record) judge(kvs []*mvccpb.KeyValue) error {
	ours := r.cfg.Lease()
	switch {
	case len(kvs) == 0:
		return fmt.Errorf("%w: %q was deleted or never written, or lease %x was revoked or has expired",
			ErrRecordMissing, r.cfg.Key, ours)
	case kvs[0].Lease == 0:
		return fmt.Errorf("%w: %q is under no lease", ErrRecordReplaced, r.cfg.Key)
	case kvs[0].Lease != int64(ours):
		return fmt.Errorf("%w: %q is under lease %x, and ours is %x", ErrRecordReplaced, r.cfg.Key, kvs[0].Lease, ours)
	case r.cfg.Value != "" && string(kvs[0].Value) != r.cfg.Value:
		return fmt.Errorf("%w: %q has another value", ErrRecordReplaced, r.cfg.Key)
	}
	return nil
}
