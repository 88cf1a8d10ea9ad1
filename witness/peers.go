package witness

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
