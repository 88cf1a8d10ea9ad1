package kvstore

import (
	"errors"
	"fmt"
	"slices"
	"sync"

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
	size     int   // of the events, in bytes
	added    int64 // keys created, less keys deleted
	revision int64 // what the cache shows after the events; zero if nothing came
	progress bool  // etcd reported progress
	end      error // why nothing more will come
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
		} else if e.IsCreate() {
			b.added++
		}
	}
}

// A backlog holds a watch's events while Apply is busy. The client would hold
// them too, but without limit, and hand them over one response at a time.
type backlog struct {
	ready chan struct{} // signals that next has changed

	mu   sync.Mutex
	next batch
}

func newBacklog() *backlog { return &backlog{ready: make(chan struct{}, 1)} }

// fill reads a watch to its end, and calls stop if that has to come early.
func (q *backlog) fill(responses clientv3.WatchChan, from int64, stop func(error)) {
	for resp := range responses {
		// A member that was behind when the watch began may send what the cache
		// shows already, and that would set it back.
		if len(resp.Events) > 0 {
			resp.Events = slices.DeleteFunc(resp.Events, func(e *clientv3.Event) bool { return e.Kv.ModRevision < from })
			if len(resp.Events) == 0 {
				continue
			}
		}
		err := q.change(func(b *batch) {
			// One response may be of any size, or it could never be applied.
			waiting := b.size > 0
			if b.end = resp.Err(); b.end == nil {
				b.add(resp)
			}
			if waiting && len(resp.Events) > 0 && b.size > backlogLimit {
				*b = batch{end: errOverflow}
			}
		})
		if err != nil {
			stop(err)
			return
		}
	}
	_ = q.change(func(b *batch) { b.end = errors.New("the watch ended") })
}

// change edits the next batch, and returns its end.
func (q *backlog) change(edit func(*batch)) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	edit(&q.next)
	select {
	case q.ready <- struct{}{}:
	default:
	}
	return q.next.end
}

// take waits for news, and returns all of it. The batch may be empty.
func (q *backlog) take() batch {
	<-q.ready
	q.mu.Lock()
	defer q.mu.Unlock()
	b := q.next
	q.next = batch{}
	return b
}
