package kvstore

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/checkkit"
)

// compare finds out whether the prefix is still as the cache shows it, without
// the watch's help. If no key is newer than the cache, then every key is in it;
// and if there are as many, none was deleted. Otherwise the watch owes us news.
func (f *Feed) compare(ctx context.Context, c cacheState) error {
	began := time.Now()
	resp, err := readWrapped(ctx, f.client, f.firstKey(), f.toPrefixEnd(),
		clientv3.WithMinModRev(c.applied+1), clientv3.WithLimit(1), clientv3.WithKeysOnly())
	kvs, keys, revision := resp.GetKvs(), resp.GetCount(), resp.GetHeader().GetRevision()
	if isUnsupported(err) { // kine has no filters
		kvs, revision, err = f.list(ctx, clientv3.WithKeysOnly())
		keys = int64(len(kvs))
	}
	isNewer := func(kv *mvccpb.KeyValue) bool { return kv.ModRevision > c.applied }
	if err != nil || keys != c.keys || slices.ContainsFunc(kvs, isNewer) {
		f.update(func(s *feedState) {
			if s.silent.IsZero() && s.cache == c {
				s.silent = began
			}
		})
		return err
	}
	f.update(func(s *feedState) {
		if s.cache.loaded == c.loaded && s.cache.applied == c.applied {
			s.cache.unchanged, s.cache.audited, s.silent = max(s.cache.unchanged, revision), c.applied, time.Time{}
			// A proxy logs an error for each request for progress.
			if now := time.Now(); now.After(s.askFrom) {
				s.askFrom = now.Add(30 * time.Second)
			}
		}
	})
	return nil
}

// audit looks for deletes that the watch has skipped, and has the cache loaded
// again if there are any. Some releases of etcd drop a delete without a word
// when its revision is compacted, so the keys are counted after a compaction.
func (f *Feed) audit(ctx context.Context, c cacheState) error {
	compacted, err := f.isCompacted(ctx, c.audited)
	if err != nil {
		return err
	}
	if compacted {
		resp, err := readWrapped(ctx, f.client, f.firstKey(), f.toPrefixEnd(), clientv3.WithRev(c.applied), clientv3.WithCountOnly())
		if errors.Is(err, rpctypes.ErrCompacted) { // within this very attempt
			return cannotTell(err)
		}
		if err != nil {
			return err
		}
		if resp.Count != c.keys {
			f.reload(c, fmt.Errorf("the watch lost events: the cache had %d keys, and etcd %d", c.keys, resp.Count))
			return nil
		}
	}
	f.update(func(s *feedState) {
		if s.cache.loaded == c.loaded {
			s.cache.audited = max(s.cache.audited, c.applied)
		}
	})
	return nil
}

// A landmark is the last write that the cache has seen.
type landmark struct {
	key             string
	revision, lease int64
	sum             uint32 // of the value
}

func landmarkOf(kv *mvccpb.KeyValue) landmark {
	return landmark{string(kv.Key), kv.ModRevision, kv.Lease, crc32.ChecksumIEEE(kv.Value)}
}

const surveyGap = 10 * time.Second

// survey has the cache loaded again if the landmark is not in etcd's history. A
// cluster that was wiped or restored counts the same revisions again, and new writes
// can bring it back to ours before anybody looks.
func (f *Feed) survey(ctx context.Context) {
	s := f.snapshot()
	if s.landmark.revision == 0 || s.cache.applied == 0 || time.Now().Before(s.nextSurvey) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkkit.TimeLeft(ctx)/4)
	defer cancel()
	resp, err := readWrapped(ctx, f.client, s.landmark.key, clientv3.WithRev(s.landmark.revision))
	if err == nil && (len(resp.Kvs) == 0 || landmarkOf(resp.Kvs[0]) != s.landmark) {
		f.reload(s.cache, errors.New("the cluster's history has changed, as after a wipe or a restore"))
	}
	if err == nil || errors.Is(err, rpctypes.ErrCompacted) { // or else the next attempt tries again
		f.update(func(s *feedState) { s.nextSurvey = time.Now().Add(surveyGap) })
	}
}

// isCompacted reports whether there has been a compaction after a revision.
func (f *Feed) isCompacted(ctx context.Context, revision int64) (bool, error) {
	_, err := readWrapped(ctx, f.client, f.firstKey(), clientv3.WithRev(revision), clientv3.WithCountOnly())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return true, nil
	}
	return false, err
}

func cannotTell(err error) error {
	return warnUnlessCrashed(fmt.Errorf("cannot tell whether the cache is current: %w", err))
}
