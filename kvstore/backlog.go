package kvstore

import (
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
	newest   *mvccpb.KeyValue // the last key that was put, or nil
	size     int              // the bytes that the events take
	added    int64            // keys created, less keys deleted
	revision int64            // what the cache shows after the events; zero if nothing came
	behind   int64            // how many revisions the cluster was ahead when it sent the last event
	progress bool             // whether etcd reported progress
	end      error            // why nothing more will come
}

func (b *batch) add(resp clientv3.WatchResponse) {
	if resp.IsProgressNotify() {
		b.revision = max(b.revision, resp.Header.Revision)
		b.progress = true
	}
	b.events = append(b.events, resp.Events...)
	for _, e := range resp.Events {
		// The header's revision will not do, since it runs ahead while the watch catches up.
		b.revision = max(b.revision, e.Kv.ModRevision)
		b.size += eventOverhead + len(e.Kv.Key) + len(e.Kv.Value)
		if e.PrevKv != nil { // kine sends it unasked
			b.size += eventOverhead + len(e.PrevKv.Key) + len(e.PrevKv.Value)
		}
		if e.Type == clientv3.EventTypeDelete {
			b.added--
			continue
		}
		b.newest = e.Kv
		if e.IsCreate() {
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
	caughtUp bool // The consumer has caught up with the cluster at least once.

	// firstLag is by how many revisions the consumer was behind when the backlog was first full.
	firstLag int64
}

func newBacklog() *backlog {
	return &backlog{ready: make(chan struct{}, 1), taken: make(chan struct{}, 1)}
}

// fill reads a watch that began at from. It returns the revision at which to go on
// if the backlog is full, and otherwise why nothing more will come.
func (q *backlog) fill(responses clientv3.WatchChan, from int64) (resume int64, end error) {
	isOld := func(e *clientv3.Event) bool { return e.Kv.ModRevision < from }
	for resp := range responses {
		// A member that was behind when the watch began may send what the cache
		// shows already, and that would set it back.
		if len(resp.Events) > 0 {
			resp.Events = slices.DeleteFunc(resp.Events, isOld)
			if len(resp.Events) == 0 {
				continue
			}
		}
		if err := resp.Err(); err != nil {
			return 0, err
		}
		q.change(func() { resume, end = q.addLocked(resp) })
		if resume != 0 || end != nil {
			return resume, end
		}
	}
	return 0, errors.New("the watch ended")
}

// addLocked takes in one response. If that fills the backlog, it returns either the
// revision at which a later watch goes on, or errOverflow.
func (q *backlog) addLocked(resp clientv3.WatchResponse) (resume int64, end error) {
	b := &q.next
	// One response alone may be of any size, or it could never be applied.
	anySizeFits := b.size == 0 && q.caughtUp
	b.add(resp)
	if b.size <= backlogLimit || anySizeFits || len(resp.Events) == 0 {
		return 0, nil
	}
	if q.firstLag == 0 {
		q.firstLag = b.behind + int64(len(b.events))
	}
	writersAreFaster := b.behind > 2*q.firstLag
	if q.caughtUp || writersAreFaster {
		*b = batch{}
		return 0, errOverflow
	}
	// A signal that is left over from an earlier batch must not start the next watch.
	select {
	case <-q.taken:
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
	reachesPresent := b.revision != 0 && b.behind <= 0
	if reachesPresent && b.size < backlogLimit/4 {
		q.caughtUp = true
	}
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
