package kvstore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	backlogLimit  = 16 << 20 // bytes
	eventOverhead = 256      // what an event takes beside its keys and values
)

var errOverflow = fmt.Errorf("more than %d MiB of events were waiting for Apply", backlogLimit>>20)

// A batch is what a watch has sent since the last batch.
type batch struct {
	events   []*clientv3.Event
	newest   *mvccpb.KeyValue // the last to be put, or nil
	size     int              // of the events, in bytes
	added    int64            // keys created, less keys deleted
	revision int64            // what the cache shows after the events; zero if nothing came
	behind   int64            // revisions by which the cluster was further, when it sent the last of them
	progress bool             // etcd reported progress
	end      error            // why nothing more will come
}

func (b *batch) add(resp clientv3.WatchResponse) {
	if resp.IsProgressNotify() {
		b.revision, b.progress = max(b.revision, resp.Header.Revision), true
	}
	b.events = append(b.events, resp.Events...)
	for _, e := range resp.Events {
		// Not the header's revision: while catching up, that runs ahead.
		b.revision = max(b.revision, e.Kv.ModRevision)
		b.size += eventOverhead + len(e.Kv.Key) + len(e.Kv.Value)
		if e.PrevKv != nil { // kine sends it unasked
			b.size += eventOverhead + len(e.PrevKv.Key) + len(e.PrevKv.Value)
		}
		if e.Type == clientv3.EventTypeDelete {
			b.added--
		} else if b.newest = e.Kv; e.IsCreate() {
			b.added++
		}
	}
	b.behind = resp.Header.Revision - b.revision
}

// A backlog holds a watch's events while Apply is busy. The client would hold
// them too, but without limit, and hand them over one response at a time.
//
// When it is full there are two ways on. Loading again is the quickest after a burst,
// or a stuck Apply. But what was written during a Load is replayed at the network's
// speed, and may fill the backlog each time. So until the consumer has caught up
// once, the rest waits in etcd instead: the watch ends, and another goes on from
// there when the backlog has been taken.
type backlog struct {
	ready chan struct{} // signals that next has changed
	taken chan struct{} // signals that it has been emptied

	mu       sync.Mutex
	next     batch
	caughtUp bool
	behind   int64 // when it was first full
}

func newBacklog() *backlog {
	return &backlog{ready: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

// fill reads a watch that began at from. It returns the revision at which to go on
// if the backlog is full, and otherwise why nothing more will come.
func (q *backlog) fill(responses clientv3.WatchChan, from int64) (resume int64, end error) {
	for resp := range responses {
		// A member that was behind when the watch began may send what the cache
		// shows already, and that would set it back.
		if len(resp.Events) > 0 {
			resp.Events = slices.DeleteFunc(resp.Events, func(e *clientv3.Event) bool { return e.Kv.ModRevision < from })
			if len(resp.Events) == 0 {
				continue
			}
		}
		if end = resp.Err(); end == nil {
			q.change(func() { resume, end = q.addLocked(resp) })
		}
		if resume != 0 || end != nil {
			return resume, end
		}
	}
	return 0, errors.New("the watch ended")
}

func (q *backlog) addLocked(resp clientv3.WatchResponse) (resume int64, end error) {
	b := &q.next
	alone := b.size == 0 // one response may be of any size, or it could never be applied
	if b.add(resp); b.size <= backlogLimit || alone && q.caughtUp || len(resp.Events) == 0 {
		return 0, nil
	}
	if q.behind = cmp.Or(q.behind, b.behind+int64(len(b.events))); q.caughtUp || b.behind > 2*q.behind { // or the writers are the faster
		*b = batch{}
		return 0, errOverflow
	}
	select {
	case <-q.taken: // an earlier batch
	default:
	}
	return b.revision + 1, nil
}

// end says why nothing more will come.
func (q *backlog) end(why error) { q.change(func() { q.next.end = why }) }

func (q *backlog) change(edit func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	edit()
	signal(q.ready)
}

// take waits for news, and returns all of it. The batch may be empty.
func (q *backlog) take() batch {
	<-q.ready
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.next
	q.next = batch{}
	q.caughtUp = q.caughtUp || b.revision != 0 && b.behind <= 0 && b.size < backlogLimit/4
	signal(q.taken)
	return b
}

// signal never blocks: one signal that waits is enough.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
