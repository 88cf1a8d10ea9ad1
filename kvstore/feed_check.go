package kvstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/health/health"
	"github.com/health/health/checkkit"
)

// Check passes once the cache shows every write made before the call.
func (f *Feed) Check(ctx context.Context) error {
	if err := f.Validate(); err != nil {
		return err
	}
	before := f.snapshot().cache
	fence, err := f.revision(ctx)
	if err != nil {
		// The cluster may come back with another history, so the next attempt looks for the landmark.
		f.update(func(s *feedState) { s.nextLandmarkCheck = time.Time{} })
		return err
	}
	f.checkLandmark(ctx)
	if fence < before.revision() {
		// The watch would wait in silence for the old revision to be reached again.
		f.reload(before, errors.New("the cluster's revision went back, as after a restore"))
	}
	status, err := f.status.get(ctx, f.client, defaultStatusInterval)
	if errors.Is(err, health.ErrPanic) {
		return err
	}
	mayAsk := !progressOvertakes(status.GetVersion())
	err = f.await(ctx, fence, mayAsk)
	if mayAsk {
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
	key := f.firstKey()
	resp, err := read(ctx, f.client, &pb.RangeRequest{Key: []byte(key), CountOnly: true})
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		// The client may be allowed to read only inside its namespace.
		resp, err = readWrapped(ctx, f.client, key)
	}
	return resp.GetHeader().GetRevision(), err
}

// await waits for the cache to reach the fence, doing what [catchUp.next] says.
func (f *Feed) await(ctx context.Context, fence int64, mayAsk bool) error {
	ctx, cancel := checkkit.EndEarly(ctx)
	defer cancel()
	tick := time.NewTicker(askInterval)
	defer tick.Stop()
	p := catchUp{fence: fence, mayAsk: mayAsk, first: f.snapshot().cache, requestDue: true}
	p.compareFrom = time.Now().Add(min(250*time.Millisecond, checkkit.TimeLeft(ctx)/4))
	for {
		s, moved := f.observe()
		switch p.next(s, ctx.Err(), time.Now()) {
		case pass:
			return nil
		case giveUp:
			return s.explain(fence)
		case giveNoVerdict:
			return cannotTell(p.compareErr)
		case audit:
			if err := f.audit(ctx, s.cache); err != nil {
				return err
			}
			p.audited = true
			continue
		case compare:
			p.compared = s.cache
			p.compareErr = f.compare(ctx, s.cache)
			p.requestDue = false
			continue
		case abandonWatch:
			f.abandonWatch(ctx, s)
		case askForProgress:
			f.askForProgress(ctx, s.stream)
		case wait:
		}
		select {
		case <-moved:
			p.requestDue = false
		case <-tick.C:
			p.requestDue = true
		case <-ctx.Done():
		}
	}
}

// askInterval is the time between two requests of an attempt that waits for the cache.
const askInterval = 50 * time.Millisecond

func (f *Feed) askForProgress(ctx context.Context, stream metadata.MD) {
	// The call blocks while the client reconnects.
	ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(ctx, stream), askInterval)
	defer cancel()
	_ = f.client.RequestProgress(ctx) // a broken stream shows as a cache that stays behind
}

// abandonWatch ends a silent watch, so that Run opens one on another endpoint.
// After a compaction, what it owes may be lost for good.
func (f *Feed) abandonWatch(ctx context.Context, seen feedState) {
	f.update(func(s *feedState) {
		s.silentSince = time.Time{}
		s.stalls = seen.stalls + 1
	})
	// If this read fails, the next stall asks again.
	if compacted, _ := f.isCompacted(ctx, seen.cache.audited); compacted {
		f.reload(seen.cache, errSilence)
	}
	seen.endWatch(errSilence)
}
