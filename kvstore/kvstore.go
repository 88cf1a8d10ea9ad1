// Package kvstore checks etcd through the application's own client, so that it
// tests the connection, credentials and endpoints that the application uses.
//
// [New] checks that a quorum can be reached. [NewFeed] keeps a cache of a prefix,
// and checks that it is current. [NewRegistration] keeps this replica's own record,
// and [NewRecord] checks one that other code writes. Pass the client's configuration
// through [Tune] first, or the client itself may prolong an outage.
//
// Only a Registration writes. Nothing here closes or reconfigures the client.
package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Config configures a [Checker]. The zero value works.
type Config struct {
	// Key is the key to read. It need not exist, and the client need not be
	// allowed to read it. It is used as it is, without the prefix of a namespace
	// wrapper. Empty means "health".
	Key string

	// AlarmInterval is the least time between two requests for the cluster's
	// alarms, which follow a successful read. Zero means 30s. Where only root may
	// ask for a member's status, each request adds an entry to the raft log.
	AlarmInterval time.Duration

	// FailOnAlarm makes an alarm a failure, for a service that must write. False
	// means that it is a warning: reads still work.
	FailOnAlarm bool
}

// A Checker passes while the client can make a linearizable read, which takes a
// leader and a quorum. When healthy it sends one read for each attempt. It
// rides out a leader election, and the loss of a minority of members, within a
// Timeout of 3s. A split vote can take longer, and fail an attempt.
//
// Its errors wrap [ErrUnreachable], [ErrNoQuorum], [ErrTimeout],
// [ErrCredentials], [ErrClientClosed] or [ErrAlarm]; a rarer one, such as "too
// many requests", is etcd's own.
type Checker struct {
	client *clientv3.Client
	cfg    Config
	status statusCache
}

// New returns a checker for the cluster that client talks to.
func New(client *clientv3.Client, cfg Config) *Checker {
	cfg.Key = cmp.Or(cfg.Key, "health")
	cfg.AlarmInterval = cmp.Or(cfg.AlarmInterval, defaultStatusInterval)
	return &Checker{client: client, cfg: cfg, status: statusCache{needAlarms: true}}
}

// Validate reports a missing client or a wrong interval.
func (c *Checker) Validate() error {
	return errors.Join(
		validateClient(c.client),
		checkkit.ValidateWait("kvstore: Config.AlarmInterval", c.cfg.AlarmInterval),
	)
}

// Check makes the read.
func (c *Checker) Check(ctx context.Context) error {
	if err := c.Validate(); err != nil {
		return err
	}
	if err := reachesQuorum(ctx, c.client, c.cfg.Key); err != nil {
		return err
	}
	return c.checkAlarms(ctx)
}

func reachesQuorum(ctx context.Context, client *clientv3.Client, key string) error {
	_, err := read(ctx, client, &pb.RangeRequest{Key: []byte(key), CountOnly: true})
	// etcd confirms the quorum before it looks at permissions.
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return nil
	}
	return err
}

func (c *Checker) checkAlarms(ctx context.Context) error {
	status, err := c.status.get(ctx, c.client, c.cfg.AlarmInterval)
	if names := alarms(status); len(names) > 0 {
		err = fmt.Errorf("%w: %s; it refuses writes", ErrAlarm, strings.Join(names, ", "))
		if c.cfg.FailOnAlarm {
			return err
		}
		return health.Degraded(err)
	}
	mayMissAlarm := err != nil && c.cfg.FailOnAlarm
	if mayMissAlarm || errors.Is(err, health.ErrPanic) {
		return warnUnlessCrashed(fmt.Errorf("cannot tell whether etcd has an alarm: %w", err))
	}
	return nil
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
