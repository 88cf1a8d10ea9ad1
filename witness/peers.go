package witness

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/health/health/checkkit"
	"github.com/health/health/internal/httpcall"
)

// Peers finds the replicas of a service.
//
// Lookup returns the URLs of their witness handlers, which may include our own.
// It must list unready replicas too, must not need the dependency that is being
// checked, and must return when ctx ends. After an error, the last good list is
// used. The slice is neither changed nor kept.
type Peers interface {
	Lookup(ctx context.Context) ([]string, error)
}

// PeersFunc makes [Peers] of a function.
type PeersFunc func(ctx context.Context) ([]string, error)

// Lookup calls f.
func (f PeersFunc) Lookup(ctx context.Context) ([]string, error) { return f(ctx) }

// Static returns a fixed list of URLs, such as "http://app-1:8080/witness".
func Static(urls ...string) Peers {
	s := &static{urls: slices.Clone(urls)}
	if len(urls) == 0 {
		s.err = errors.New("witness: Static needs at least one URL")
	}
	for i, url := range urls {
		if _, err := httpcall.Parse(url); err != nil {
			s.err = errors.Join(s.err, fmt.Errorf("witness: peer %d: %w", i+1, err))
		}
	}
	return s
}

type static struct {
	urls []string
	err  error
}

func (s *static) Validate() error { return s.err }

func (s *static) Lookup(context.Context) ([]string, error) { return s.urls, s.err }

// A directory calls the user's Peers, one call at a time.
type directory struct {
	source atomic.Pointer[source]
	calls  checkkit.Calls
	known  atomic.Pointer[[]string] // the roster's part of the last good list
}

// A source holds the Peers that are in force. Its address tells when they have been replaced.
type source struct{ Peers }

func (s *source) isFixed() bool {
	_, fixed := s.Peers.(*static)
	return fixed
}

func (d *directory) lookup(ctx context.Context, ask func(context.Context) ([]string, error)) ([]string, error) {
	found := make(chan []string, 1)
	if err := d.calls.Do(ctx, 1, func(ctx context.Context) error {
		urls, err := ask(ctx)
		found <- urls
		return err
	}); err != nil {
		return nil, err
	}
	return <-found, nil
}

func (d *directory) remember(list []candidate) {
	urls := make([]string, len(list))
	for i, c := range list {
		urls[i] = c.url
	}
	d.known.Store(&urls)
}

// all returns as many peers as can be found, and how many more are listed.
func (d *directory) all(ctx context.Context) (urls []string, more int, err error) {
	ctx, cancel := context.WithTimeout(ctx, viewAskTime)
	defer cancel()
	peers := d.source.Load().Peers
	ask, unresolved := peers.Lookup, new(atomic.Int64)
	if names, ok := peers.(*dns); ok && names.isSRV() {
		ask = func(ctx context.Context) ([]string, error) {
			urls, more, err := names.lookupSRV(ctx, maxViewed)
			unresolved.Store(int64(more))
			return urls, err
		}
	}
	urls, err = d.lookup(ctx, ask)
	if err != nil && d.known.Load() != nil {
		urls = *d.known.Load()
	}
	return urls, int(unresolved.Load()), err
}
