package watchdog

import (
	"context"
	"errors"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// A Source is an informer's ListerWatcher, and notes how its calls go. An informer that is
// seen to try has not stalled, and a new process would fare no better.
type Source struct {
	Inner   cache.ListerWatcher
	Version func() string // the informer's; set it before that starts

	mu          sync.Mutex
	trying      time.Time // when a call last began or failed; zero after a success
	err         error     // the last answer that was an obstacle; nil after a success
	first, last time.Time // of such answers
	version     string    // at the last
}

type state struct {
	trying   bool
	obstacle *finding
}

// state leaves out what was over when the informer came to version, or was found current.
func (s *Source) state(version string, current time.Time) (st state) {
	if s == nil {
		return st
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.version != version || current.After(s.last) {
		s.err = nil
	}
	if st.trying = !s.trying.IsZero() && time.Since(s.trying) < longestWatch; s.err != nil && time.Since(s.last) < longestWatch {
		st.obstacle = &finding{s.last.Sub(s.first), s.err}
	}
	return st
}

// begin notes a call. The watch of a streamed list may open, and then fail.
func (s *Source) begin(ctx context.Context, opts metav1.ListOptions) (_ context.Context, end func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trying = time.Now()

	// client-go obeys Retry-After inside a call, for up to five minutes. Meanwhile
	// the only sign is a request that follows an answer.
	var answered atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotFirstResponseByte: func() { answered.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { // HTTP/2 may report WroteHeaders after that request's own answer
			if answered.Swap(false) {
				s.note(errPutOff, opts)
			}
		},
	})
	return ctx, func(err error) { s.note(err, opts) }
}

var errPutOff = apierrors.NewTooManyRequests("it tells the informer to try again later", 0)

func (s *Source) note(err error, opts metav1.ListOptions) {
	version, answered := s.Version(), err != nil && !isUnreachable(err) && !isForgotten(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.trying = time.Now()
	switch {
	case answered:
		if s.err == nil || s.version != version {
			s.first = s.trying
		} else if errors.Is(err, errPutOff) {
			err = s.err // it says more
		}
		s.err, s.last, s.version = err, s.trying, version
	case err == nil && opts.SendInitialEvents == nil:
		s.trying, s.err = time.Time{}, nil
	case err == nil:
		s.trying = time.Time{}
	}
}

// List is for client-go before v0.33, whose calls take no context.
func (s *Source) List(opts metav1.ListOptions) (runtime.Object, error) {
	return s.ListWithContext(context.Background(), opts)
}

// Watch is like List.
func (s *Source) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	return s.WatchWithContext(context.Background(), opts)
}

// ListWithContext lists, and notes the result.
func (s *Source) ListWithContext(ctx context.Context, opts metav1.ListOptions) (list runtime.Object, err error) {
	ctx, end := s.begin(ctx, opts)
	defer func() { end(err) }()
	if modern, ok := s.Inner.(interface {
		ListWithContext(context.Context, metav1.ListOptions) (runtime.Object, error)
	}); ok {
		return modern.ListWithContext(ctx, opts)
	}
	return s.Inner.List(opts)
}

// WatchWithContext opens a watch, and notes the result.
func (s *Source) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (_ watch.Interface, err error) {
	ctx, end := s.begin(ctx, opts)
	defer func() { end(err) }()
	return s.Unnoted(ctx, opts)
}

// Unnoted opens a watch that is not the informer's.
func (s *Source) Unnoted(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	if modern, ok := s.Inner.(interface {
		WatchWithContext(context.Context, metav1.ListOptions) (watch.Interface, error)
	}); ok {
		return modern.WatchWithContext(ctx, opts)
	}
	return s.Inner.Watch(opts)
}
