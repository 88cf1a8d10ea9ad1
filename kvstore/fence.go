package kvstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/health/health"
	"github.com/health/health/internal/budget"
)

// Check passes once the cache shows every write made before the call.
func (f *Feed) Check(ctx context.Context) error {
	if err := f.Validate(); err != nil {
		return err
	}
	before := f.snapshot().applied
	fence, err := f.revision(ctx)
	if err != nil {
		return err
	}
	if fence < before {
		// etcd was restored from a backup. The watch would wait in silence for
		// the cluster to reach the old revision again.
		f.update(func(s *feedState) {
			if s.applied < before {
				return // already being loaded again
			}
			if s.rewound = true; s.restart != nil {
				s.restart()
			}
		})
	}
	status, _ := f.status.get(ctx, f.client, defaultStatusInterval)
	err = f.await(ctx, fence)
	if !progressOvertakes(status.GetVersion()) {
		return err
	}
	old := fmt.Errorf("%w: it is %s; upgrade to 3.4.31, 3.5.13 or later", ErrOldServer, status.Version)
	if err != nil {
		return fmt.Errorf("%w; %w", err, old)
	}
	return health.Degraded(old)
}

// revision returns the cluster's revision.
func (f *Feed) revision(ctx context.Context) (int64, error) {
	key := cmp.Or(f.cfg.Prefix, "\x00") // one that the client may read
	resp, err := read(ctx, f.client, &pb.RangeRequest{Key: []byte(key), CountOnly: true})
	if errors.Is(err, rpctypes.ErrPermissionDenied) { // perhaps only outside its namespace
		resp, err = readWrapped(ctx, f.client, key)
	}
	return resp.GetHeader().GetRevision(), err
}

// await waits for the cache to reach the fence. A watch hears nothing of writes
// to other keys unless it asks for progress, and etcd ignores the request while
// the watch is behind, so it is repeated.
func (f *Feed) await(ctx context.Context, fence int64) error {
	ctx, cancel := budget.Early(metadata.NewOutgoingContext(ctx, f.stream))
	defer cancel()
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for ask := true; ; {
		s, moved := f.observe()
		if s.applied >= fence && !s.rewound {
			return nil
		}
		if ask && s.restart != nil && s.busy.IsZero() {
			_ = f.client.RequestProgress(ctx) // a broken stream shows as a cache that stays behind
		}
		select {
		case <-moved:
			ask = false
		case <-tick.C:
			ask = true
		case <-ctx.Done():
			return f.snapshot().explain(fence)
		}
	}
}

func (s feedState) explain(fence int64) error {
	lag := fmt.Sprintf("it is at revision %d, and the cluster at %d", s.applied, fence)
	if s.applied == 0 {
		lag = "it is not loaded"
	}
	switch {
	case !s.running:
		return fmt.Errorf("%w: Feed.Run is not running", ErrStale)
	case !s.busy.IsZero():
		return fmt.Errorf("%w: %s: a call of Load or Apply has been running for %v", ErrStale, lag, time.Since(s.busy).Round(time.Millisecond))
	case s.problem != nil:
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, s.problem)
	default:
		return fmt.Errorf("%w: %s: nothing arrives from etcd", ErrStale, lag)
	}
}
