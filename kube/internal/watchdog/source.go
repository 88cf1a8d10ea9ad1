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
	Version func() string // It returns the informer's version. Set it before the informer starts.

	mu      sync.Mutex
	triedAt time.Time // It is when a call last began or failed. It is zero after a success.

	// An obstacle is an answer that keeps the informer from its objects.
	obstacle        error     // It is the latest one, and nil after a success.
	firstObstacleAt time.Time // It is when the present run of them began.
	lastObstacleAt  time.Time
	obstacleVersion string // It is the informer's version at the latest one.
}

// A sourceState is how an informer's own calls have lately gone.
type sourceState struct {
	trying   bool     // A call is under way, or has failed.
	obstacle *finding // It is nil if there is none.
}

// state returns how the calls have gone, for an informer that is at version and was last found
// current at currentAt. An obstacle from before either is over. A nil Source knows nothing.
func (s *Source) state(version string, currentAt time.Time) sourceState {
	if s == nil {
		return sourceState{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.obstacleVersion != version || currentAt.After(s.lastObstacleAt) {
		s.obstacle = nil
	}
	var state sourceState
	state.trying = !s.triedAt.IsZero() && time.Since(s.triedAt) < longestWatch
	if s.obstacle != nil && time.Since(s.lastObstacleAt) < longestWatch {
		state.obstacle = &finding{lasted: s.lastObstacleAt.Sub(s.firstObstacleAt), err: s.obstacle}
	}
	return state
}

// begin notes that a call begins. It returns the context for the call, and a function to note its end.
func (s *Source) begin(ctx context.Context, opts metav1.ListOptions) (_ context.Context, end func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.triedAt = time.Now()

	// client-go obeys Retry-After inside a call, for up to five minutes. Meanwhile
	// the only sign is a request that follows an answer.
	var answered atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotFirstResponseByte: func() { answered.Store(true) },
		// WroteHeaders would not do: HTTP/2 may report it after that request's own answer.
		GotConn: func(httptrace.GotConnInfo) {
			if answered.Swap(false) {
				s.note(errPutOff, opts)
			}
		},
	})
	return ctx, func(err error) { s.note(err, opts) }
}

var errPutOff = apierrors.NewTooManyRequests("it tells the informer to try again later", 0)

// note records how a call has ended.
func (s *Source) note(err error, opts metav1.ListOptions) {
	version := s.Version()
	isObstacle := err != nil && !isUnreachable(err) && !isForgotten(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.triedAt = time.Time{}
		// The watch of a streamed list may open, and then fail. So that it has opened ends no obstacle.
		if opts.SendInitialEvents == nil {
			s.obstacle = nil
		}
		return
	}
	s.triedAt = time.Now()
	if !isObstacle {
		return
	}
	isFirst := s.obstacle == nil || s.obstacleVersion != version
	if isFirst {
		s.firstObstacleAt = s.triedAt
	}
	// Any earlier answer says more than errPutOff does.
	if isFirst || !errors.Is(err, errPutOff) {
		s.obstacle = err
	}
	s.lastObstacleAt = s.triedAt
	s.obstacleVersion = version
}

// These are the methods that a ListerWatcher has from client-go v0.33 on.
type (
	contextLister interface {
		ListWithContext(context.Context, metav1.ListOptions) (runtime.Object, error)
	}
	contextWatcher interface {
		WatchWithContext(context.Context, metav1.ListOptions) (watch.Interface, error)
	}
)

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
	if modern, ok := s.Inner.(contextLister); ok {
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
	if modern, ok := s.Inner.(contextWatcher); ok {
		return modern.WatchWithContext(ctx, opts)
	}
	return s.Inner.Watch(opts)
}
