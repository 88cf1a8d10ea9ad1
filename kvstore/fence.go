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
	"github.com/health/health/internal/budget"
)

// Check passes once the cache shows every write made before the call.
func (f *Feed) Check(ctx context.Context) error {
	if err := f.Validate(); err != nil {
		return err
	}
	before := f.snapshot().cache
	fence, err := f.revision(ctx)
	if err != nil {
		return err
	}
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
	if errors.Is(err, rpctypes.ErrPermissionDenied) { // perhaps only outside its namespace
		resp, err = readWrapped(ctx, f.client, key)
	}
	return resp.GetHeader().GetRevision(), err
}

// errSilence is why a watch is ended that does not deliver what it owes.
var errSilence = errors.New("nothing arrives from etcd")

// await waits for the cache to reach the fence. A watch hears nothing of writes
// to other keys unless it asks for progress, and etcd ignores the request while
// the watch is behind, so it is repeated. If no answer comes, the prefix is
// compared with the cache; if they differ, the watch is to blame.
//
// mayAsk is false for a server whose answer can overtake events. The client
// would skip those events when it next reconnects.
func (f *Feed) await(ctx context.Context, fence int64, mayAsk bool) error {
	ctx, cancel := budget.Early(ctx)
	defer cancel()
	tick := time.NewTicker(askInterval)
	defer tick.Stop()
	compareFrom := time.Now().Add(min(250*time.Millisecond, budget.Left(ctx)/4))
	var (
		first    = f.snapshot().cache
		audited  bool
		compared cacheState // the last one to be compared
		doubt    error      // why that gave no answer
	)
	for due := true; ; {
		s, moved := f.observe()
		c, now := s.cache, time.Now()
		idle := s.busy.IsZero() && c.applied != 0 && !c.wrong
		useless := !mayAsk || now.Before(s.askFrom)
		switch {
		case c.revision() >= fence && !c.wrong:
			if audited || c.audited >= c.applied {
				return nil
			}
			if err := f.audit(ctx, c); err != nil {
				return err
			}
			audited = true
			continue
		case ctx.Err() != nil:
			broken := s.problem != nil && !errors.Is(s.problem, errSilence)
			if doubt != nil && idle && c == first && !broken && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return cannotTell(doubt)
			}
			return s.explain(fence)
		case !due || !idle:
		case c != compared && (useless || now.After(compareFrom)):
			var same bool
			if same, doubt = f.compare(ctx, c); !same {
				f.update(func(s *feedState) {
					if s.silent.IsZero() && s.cache == c {
						s.silent = now
					}
				})
			}
			compared, due = c, false
			continue
		// The patience doubles, so that a large reply on a slow link can arrive.
		case s.restart != nil && !s.silent.IsZero() && now.Sub(s.silent) > (750*time.Millisecond)<<min(s.stalls, 6):
			f.abandonWatch(ctx, s)
		case mayAsk && s.stream != nil && (!useless || c == compared):
			f.askForProgress(ctx, s.stream)
		}
		select {
		case <-moved:
			due = false
		case <-tick.C:
			due = true
		case <-ctx.Done():
		}
	}
}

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
	f.update(func(s *feedState) { s.silent, s.stalls = time.Time{}, seen.stalls+1 })
	if compacted, _ := f.isCompacted(ctx, seen.cache.audited); compacted { // if unknown, the next time will tell
		f.reload(seen.cache, errSilence)
	}
	seen.restart(errSilence)
}

func (s feedState) explain(fence int64) error {
	lag := fmt.Sprintf("it is at revision %d, and the cluster at %d", s.cache.revision(), fence)
	if s.cache.applied == 0 || s.cache.wrong {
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
		return fmt.Errorf("%w: %s: %w", ErrStale, lag, errSilence)
	}
}
