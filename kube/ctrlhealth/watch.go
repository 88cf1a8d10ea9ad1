package ctrlhealth

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/health/health/kube"
)

// watchFunc returns a way to open an informer's watch that gives up when told to.
// Before client-go v0.33, a Watcher takes no context; one call at most is then
// left waiting for a silent server.
func watchFunc(open kube.WatchFunc) kube.WatchFunc {
	type opened struct {
		watch.Interface
		err error
	}
	turn := make(chan struct{}, 1)
	return func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		result := make(chan opened)
		go func() {
			select {
			case turn <- struct{}{}:
				defer func() { <-turn }()
			case <-ctx.Done():
				return
			}
			w, err := func() (_ watch.Interface, err error) {
				defer recoverInto(&err)
				return open(ctx, opts)
			}()
			select {
			case result <- opened{w, err}:
			case <-ctx.Done():
				if err == nil {
					w.Stop()
				}
			}
		}()
		select {
		case o := <-result:
			return o.Interface, o.err
		case <-ctx.Done():
			return nil, fmt.Errorf("the API server does not answer: %w", ctx.Err())
		}
	}
}
