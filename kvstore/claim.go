package kvstore

import (
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A lease is one that etcd has granted us.
type lease struct {
	id clientv3.LeaseID

	// shared means that other processes may have been given the same ID. That is so
	// on kine, where a lease's ID is its TTL.
	shared bool
}

// A mark is how a record that we wrote is recognized: by its lease, and by its value
// too if the lease is shared.
type mark struct {
	lease lease
	value string // empty unless the lease is shared
}

func markOf(under lease, value string) mark {
	if under.shared {
		return mark{under, value}
	}
	return mark{lease: under}
}

func (m mark) matches(record *mvccpb.KeyValue) bool {
	under := lease{id: clientv3.LeaseID(record.Lease), shared: m.lease.shared}
	return m == markOf(under, string(record.Value))
}

// maxAttempts bounds the writes that a claim remembers.
const maxAttempts = 16

// A claim tells our record from somebody else's. It is safe for concurrent use.
type claim struct {
	mu sync.Mutex

	// attempts are the latest writes, whatever came of them. One that timed out may still arrive.
	attempts []mark

	// held is the record that etcd was last known to hold for us, or nil. It is apart
	// from the attempts, so that no number of refused writes makes us forget it.
	held *mark

	// revision is the one at which held was written. It is zero once the key has
	// been seen to be gone, or to be somebody else's.
	revision int64
}

// covers reports whether a record is ours to rewrite and to withdraw.
func (c *claim) covers(record *mvccpb.KeyValue) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ours := c.recognizeLocked(record)
	return ours
}

func (c *claim) recognizeLocked(record *mvccpb.KeyValue) (m mark, ours bool) {
	if record == nil {
		return mark{}, false
	}
	if c.held != nil && c.held.matches(record) {
		return *c.held, true
	}
	for _, attempt := range c.attempts {
		if attempt.matches(record) {
			return attempt, true
		}
	}
	// A record that is older than ours has come back in a restore. Whoever wrote it,
	// we had replaced it already. Nothing is known of its lease.
	if record.ModRevision < c.revision {
		return markOf(lease{id: clientv3.LeaseID(record.Lease), shared: true}, string(record.Value)), true
	}
	return mark{}, false
}

// noteRead takes in what a read has found, which may be nil, and reports whether it is ours.
func (c *claim) noteRead(record *mvccpb.KeyValue) (ours bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, ours := c.recognizeLocked(record)
	if ours {
		c.held = &found
		c.revision = record.ModRevision
	} else {
		c.revision = 0
	}
	return ours
}

// noteAttempt must be called before each write.
func (c *claim) noteAttempt(m mark) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.attempts, m) {
		return
	}
	if len(c.attempts) == maxAttempts {
		c.attempts = slices.Delete(c.attempts, 0, 1)
	}
	c.attempts = append(c.attempts, m)
}

// noteWritten takes in a write that etcd has confirmed.
func (c *claim) noteWritten(m mark, revision int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = &m
	c.revision = revision
}

// isEmpty reports whether we have never tried to write.
func (c *claim) isEmpty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.attempts) == 0
}
