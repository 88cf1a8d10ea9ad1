package kvstore

import (
	"cmp"
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/health/health/checkkit"
)

// This file notices that the cluster's history has been replaced.

// A landmark is the last write that the cache has seen.
type landmark struct {
	key             string
	revision, lease int64
	valueChecksum   uint32
}

func landmarkOf(kv *mvccpb.KeyValue) landmark {
	return landmark{
		key:           string(kv.Key),
		revision:      kv.ModRevision,
		lease:         kv.Lease,
		valueChecksum: crc32.ChecksumIEEE(kv.Value),
	}
}

// newestLandmark returns the landmark of the latest write in a list, or zero if that is empty.
func newestLandmark(kvs []*mvccpb.KeyValue) landmark {
	if len(kvs) == 0 {
		return landmark{}
	}
	byRevision := func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.ModRevision, b.ModRevision) }
	return landmarkOf(slices.MaxFunc(kvs, byRevision))
}

// landmarkCheckGap is the least time between two looks for the landmark.
const landmarkCheckGap = 10 * time.Second

// checkLandmark has the cache loaded again if the landmark is not in etcd's history. A
// cluster that was wiped or restored counts the same revisions again, and new writes
// can bring it back to ours before anybody looks.
func (f *Feed) checkLandmark(ctx context.Context) {
	s := f.snapshot()
	if s.landmark.revision == 0 || s.cache.applied == 0 || time.Now().Before(s.nextLandmarkCheck) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkkit.TimeLeft(ctx)/4)
	defer cancel()
	resp, err := readWrapped(ctx, f.client, s.landmark.key, clientv3.WithRev(s.landmark.revision))
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		// That part of the history is gone, so there is nothing to learn.
	case err != nil:
		return // The next attempt tries again.
	case len(resp.Kvs) == 0 || landmarkOf(resp.Kvs[0]) != s.landmark:
		f.reload(s.cache, errors.New("the cluster's history has changed, as after a wipe or a restore"))
	}
	f.update(func(s *feedState) { s.nextLandmarkCheck = time.Now().Add(landmarkCheckGap) })
}
