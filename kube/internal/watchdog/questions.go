package watchdog

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/health/health/checkkit"
)

// This file has the questions to the API server. Each is a watch of one second.

// firstMissed describes a change after version that the informer's store lacks.
// It returns "" if there is none.
func (w *Watchdog) firstMissed(ctx context.Context, version string) (string, error) {
	ctx, cancel := ForRequest(ctx)
	defer cancel()
	changes := newComparison(w.Informer)
	err := w.watch(ctx, w.selecting(version), changes.add)
	if isForgotten(err) && w.matchesServer(ctx) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	missed := changes.missed()
	if missed != "" {
		w.awaitMove(ctx, version)
	}
	return missed, nil
}

// awaitMove gives the informer a moment, since its own copy of an event may be behind ours.
func (w *Watchdog) awaitMove(ctx context.Context, version string) {
	for range 10 {
		if w.Informer.LastSyncResourceVersion() != version || ctx.Err() != nil {
			return
		}
		time.Sleep(25 * time.Millisecond)
	}
}

// matchesServer reports whether the store is known to have exactly the server's objects.
// A watch without a version begins with all of them.
func (w *Watchdog) matchesServer(ctx context.Context) bool {
	objects := newComparison(w.Informer)
	err := w.watch(ctx, w.selecting(""), objects.add)
	return err == nil && objects.missed() == "" && objects.coversStore()
}

// mayWatch returns the server's objection to the informer's watch, if it has one.
func (w *Watchdog) mayWatch(ctx context.Context) error {
	ctx, cancel := ForRequest(ctx)
	defer cancel()
	// This is the oldest version there is: the server checks the request, and has nothing to send.
	return w.watch(ctx, w.selecting("1"), func(watch.Event) bool { return false })
}

// serverVersion returns the server's present version, or zero if it does not tell. A
// streamed list of no objects ends with a bookmark that has it.
func (w *Watchdog) serverVersion(ctx context.Context) (uint64, error) {
	ctx, cancel := ForRequest(ctx)
	defer cancel()
	yes := true
	opts := metav1.ListOptions{
		FieldSelector:        "metadata.name=-",
		SendInitialEvents:    &yes,
		AllowWatchBookmarks:  true,
		ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}
	var version uint64
	err := w.watch(ctx, opts, func(event watch.Event) bool {
		if event.Type != watch.Bookmark {
			return true
		}
		if object, isObject := event.Object.(metav1.Object); isObject {
			version, _ = strconv.ParseUint(object.GetResourceVersion(), 10, 64)
		}
		return false
	})
	return version, err
}

// selecting returns the options for a watch of the informer's objects, from a version on.
func (w *Watchdog) selecting(version string) metav1.ListOptions {
	var tweaked metav1.ListOptions
	if w.Tweak != nil {
		w.Tweak(&tweaked)
	}
	return metav1.ListOptions{
		LabelSelector:   tweaked.LabelSelector,
		FieldSelector:   tweaked.FieldSelector,
		ResourceVersion: version,
	}
}

// errUnfinished says that the server has accepted a watch, and that its end never came.
var errUnfinished = errors.New("a watch of 1s was accepted, but did not finish in time")

// watch hands events to take, until that wants no more or the server ends the watch.
func (w *Watchdog) watch(ctx context.Context, opts metav1.ListOptions, take func(watch.Event) (more bool)) error {
	seconds := int64(1)
	opts.Watch = true
	opts.TimeoutSeconds = &seconds
	events, err := w.openInTime(ctx, opts)
	if err != nil {
		return err
	}
	defer discard(events)

	opened := time.Now()
	for {
		var event watch.Event
		var open bool
		select {
		case event, open = <-events.ResultChan():
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil && time.Since(opened) > time.Second:
			return fmt.Errorf("%w: %w", errUnfinished, ctx.Err())
		case ctx.Err() != nil:
			return fmt.Errorf("the attempt had no time left for a watch of 1s: %w", ctx.Err())
		case !open && time.Since(opened) < 250*time.Millisecond:
			// client-go turns a broken connection into an empty watch.
			return errors.New("the connection to the API server broke")
		case !open:
			return nil
		case event.Type == watch.Error:
			return apierrors.FromObject(event.Object)
		case !take(event):
			return nil
		}
	}
}

// openInTime opens a watch, and waits for that no longer than ctx lasts. A watch that opens later is discarded.
func (w *Watchdog) openInTime(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	var events watch.Interface
	var claim func() (inTime bool)
	err := w.requests.Do(ctx, func(ctx context.Context) error {
		opened, err := w.Open(ctx, opts)
		if err != nil {
			return err
		}
		events = opened
		claim = context.AfterFunc(ctx, func() { discard(opened) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !claim() {
		return nil, checkkit.ErrLate
	}
	return events, nil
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
