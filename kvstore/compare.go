package kvstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// compare finds out whether the prefix is still as the cache shows it, without
// the watch's help. If it is not, or etcd does not say, the watch counts as silent.
func (f *Feed) compare(ctx context.Context, c cacheState) error {
	began := time.Now()
	same, revision, err := f.isUnchanged(ctx, c)
	if !same {
		f.update(func(s *feedState) {
			if s.silentSince.IsZero() && s.cache == c {
				s.silentSince = began
			}
		})
		return err
	}
	f.update(func(s *feedState) {
		if s.cache.loaded != c.loaded || s.cache.applied != c.applied {
			return // The cache has moved on meanwhile.
		}
		s.cache.unchanged = max(s.cache.unchanged, revision)
		s.cache.audited = c.applied
		s.silentSince = time.Time{}
		// A proxy logs an error for each request for progress.
		if now := time.Now(); now.After(s.askFrom) {
			s.askFrom = now.Add(30 * time.Second)
		}
	})
	return nil
}

// isUnchanged reports whether the prefix is as the cache shows it, and at which revision.
// If no key is newer than the cache, then every key is in it; and if there are as
// many, none was deleted.
func (f *Feed) isUnchanged(ctx context.Context, c cacheState) (same bool, revision int64, err error) {
	resp, err := readWrapped(ctx, f.client, f.firstKey(), f.toPrefixEnd(),
		clientv3.WithMinModRev(c.applied+1), clientv3.WithLimit(1), clientv3.WithKeysOnly())
	kvs := resp.GetKvs()
	keys := resp.GetCount()
	revision = resp.GetHeader().GetRevision()
	if isUnsupported(err) {
		// The server has no filters, as kine has none, so all keys are fetched.
		kvs, revision, err = f.list(ctx, clientv3.WithKeysOnly())
		keys = int64(len(kvs))
	}
	if err != nil {
		return false, 0, err
	}
	isNewer := func(kv *mvccpb.KeyValue) bool { return kv.ModRevision > c.applied }
	same = keys == c.keys && !slices.ContainsFunc(kvs, isNewer)
	return same, revision, nil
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
		resp, err := readWrapped(ctx, f.client, f.firstKey(), f.toPrefixEnd(),
			clientv3.WithRev(c.applied), clientv3.WithCountOnly())
		if errors.Is(err, rpctypes.ErrCompacted) {
			// There has been another compaction within this very attempt.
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
