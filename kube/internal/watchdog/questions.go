package watchdog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// This file has the two questions. Each is a watch of one second.

// firstEventAfter describes the first change after a version, or returns "" if there has been none.
func (w *Watchdog) firstEventAfter(ctx context.Context, version string) (string, error) {
	ctx, cancel := Impatient(ctx)
	defer cancel()
	var tweaked metav1.ListOptions
	if w.Tweak != nil {
		w.Tweak(&tweaked)
	}
	event, err := w.await(ctx, metav1.ListOptions{LabelSelector: tweaked.LabelSelector, FieldSelector: tweaked.FieldSelector, ResourceVersion: version}, false)
	if event.Object == nil {
		return "", err
	}
	// The informer's own copy of the event may be a moment behind ours.
	for range 10 {
		if w.Informer.LastSyncResourceVersion() != version || ctx.Err() != nil {
			break
		}
		time.Sleep(25 * time.Millisecond)
	}
	change := map[watch.EventType]string{watch.Added: "the arrival", watch.Modified: "a change", watch.Deleted: "the removal"}[event.Type]
	if object, err := meta.Accessor(event.Object); err == nil {
		return fmt.Sprintf("%s of %q", change, cache.MetaObjectToName(object)), nil
	}
	return change + " of an object", nil
}

// serverVersion returns the server's present version, or zero if it does not tell. A
// streamed list of no objects ends with a bookmark that has it.
func (w *Watchdog) serverVersion(ctx context.Context) (uint64, error) {
	ctx, cancel := Impatient(ctx)
	defer cancel()
	yes := true
	event, err := w.await(ctx, metav1.ListOptions{
		FieldSelector: "metadata.name=-", SendInitialEvents: &yes, AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}, true)
	var version uint64
	if object, isObject := event.Object.(metav1.Object); isObject {
		version, _ = strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	}
	return version, err
}

// await returns the first bookmark, or the first other event. It has no Object if none came.
func (w *Watchdog) await(ctx context.Context, opts metav1.ListOptions, bookmark bool) (none watch.Event, _ error) {
	seconds := int64(1)
	opts.Watch, opts.TimeoutSeconds = true, &seconds
	events, err := w.Open(ctx, opts)
	if err != nil {
		return none, err
	}
	defer discard(events)

	for opened := time.Now(); ; {
		var event watch.Event
		var open bool
		select {
		case event, open = <-events.ResultChan():
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return none, fmt.Errorf("the API server did not finish a watch of 1s in time: %w", ctx.Err())
		case !open && time.Since(opened) < 250*time.Millisecond:
			// client-go turns a broken connection into an empty watch.
			return none, errors.New("the connection to the API server broke")
		case !open:
			return none, nil
		case event.Type == watch.Error:
			return none, apierrors.FromObject(event.Object)
		case bookmark == (event.Type == watch.Bookmark):
			return event, nil
		}
	}
}

// discard ends a watch. One that went through watch.Filter keeps a goroutine
// until its last event has been taken.
func discard(w watch.Interface) {
	w.Stop()
	go func() {
		for range w.ResultChan() {
			continue
		}
	}()
}
