package watchdog

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func TestAnInformerThatIsPutOffShowsBeforeItsCallEnds(t *testing.T) {
	arrived, codes := make(chan struct{}), make(chan int)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived <- struct{}{}
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(<-codes)
	}))
	defer server.Close()
	defer close(codes)
	client, err := kubernetes.NewForConfig(&rest.Config{Host: server.URL})
	require.NoError(t, err)
	source := &Source{Inner: modern{open: client.CoreV1().Pods("").Watch}, Version: func() string { return "5" }}
	ended := make(chan error, 1)
	go func() {
		w, err := source.WatchWithContext(t.Context(), metav1.ListOptions{})
		if err == nil {
			w.Stop()
		}
		ended <- err
	}()
	held := func() bool { return source.state("5", time.Time{}).obstacle != nil }

	<-arrived
	assert.False(t, held(), "a slow server is no obstacle")
	codes <- http.StatusTooManyRequests
	<-arrived
	assert.Eventually(t, held, time.Minute, time.Millisecond)
	codes <- http.StatusOK
	require.NoError(t, <-ended)
	assert.False(t, held())
}

// modern is a ListerWatcher as client-go has them from v0.33.
type modern struct {
	cache.ListerWatcher
	open func(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func (m modern) WatchWithContext(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	return m.open(ctx, opts)
}
