package logqueue_test

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/logqueue"
)

// A page keeps each line from its level on.
type page struct {
	before func()
	lines  []string
}

func (p *page) Write(line []byte) (int, error) {
	if p.before != nil {
		p.before()
	}
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " level=")
	p.lines = append(p.lines, text)
	return len(line), nil
}

func newQueue(p *page) *logqueue.Queue {
	return &logqueue.Queue{Logger: slog.New(slog.NewTextHandler(p, nil))}
}

func TestRecordsArriveInOrderAtTheHandlersLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p page
		q := newQueue(&p)
		q.Add(slog.LevelInfo, "a", nil, "n", 1)
		q.Add(slog.LevelDebug, "hidden", nil)
		q.Add(slog.LevelError, "b", errors.New("down"))
		q.Flush()
		assert.Equal(t, []string{"INFO msg=a n=1", "ERROR msg=b error=down"}, p.lines)
	})
}

func TestABlockedHandlerCostsABoundedBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unblock := make(chan struct{})
		p := page{before: func() { <-unblock }}
		q := newQueue(&p)
		q.Reserve(4)
		q.Add(slog.LevelInfo, "in the handler", nil)
		synctest.Wait()
		for range 5000 {
			q.Add(slog.LevelInfo, "waiting", nil)
		}
		start := time.Now()
		q.Flush()
		assert.Equal(t, 250*time.Millisecond, time.Since(start))

		close(unblock)
		q.Flush()
		assert.Len(t, p.lines, 1+4100+1)
		assert.Contains(t, p.lines[len(p.lines)-1], "dropped=900")
	})
}
