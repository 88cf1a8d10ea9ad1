package main

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
)

const limit = 3 * lab.Patience

func TestMain(m *testing.M) {
	beReplica()
	os.Exit(m.Run())
}

func TestTheDemoSeesWhatItPromises(t *testing.T) {
	lab.Slow(t)
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, options{limit: limit}), &out)
	assert.Contains(t, out.String(), "503 UNREADY")
}

func stageFor(t *testing.T) *stage {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	cluster := lab.ClusterFor(t, lab.Options{})
	s := newStage(ctx, t.Output(), cluster.Endpoints(), cluster)
	t.Cleanup(func() {
		s.close()
		if cancel(); t.Failed() {
			t.Log(s.logs())
		}
	})
	return s
}

// The demo has the other faults.
func TestNoCallIsLost(t *testing.T) {
	t.Parallel()
	for name, scene := range map[string]func(*stage){
		"the records expire in an outage": func(s *stage) { s.cluster = nil; s.outage() },
		"etcd is wiped": func(s *stage) {
			s.event("etcd is wiped", s.cluster.Wipe)
			s.awaitRecords("222")
		},
		"a rolling restart with long streams": func(s *stage) { s.rollingRestart(5*time.Second, s.replicas()...) },
		"a drain while etcd is down": func(s *stage) {
			end := s.beginOutage()
			s.until("www", "222")
			s.stop(s.c, "while etcd is down")
			s.hold(time.Second, "22-")
			s.event("etcd is back", end)
			s.restart(s.c)
		},
		"records are deleted while a replica is cut off": func(s *stage) {
			s.event("c is cut off", infallible(s.c.link.Blackhole))
			s.event("the records are deleted", s.deleteRecords)
			s.until("ooX", "22?")
			s.event("c is healed", s.c.link.Heal)
			s.awaitRecords("22?")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := stageFor(t)
			scene(s)
			require.NoError(t, s.finish())
			calls, lost := s.client.tally()
			assert.Empty(t, lost)
			assert.Greater(t, calls, 10)
		})
	}
}

func TestALostCallAndAWrongAnswerAreErrors(t *testing.T) {
	t.Parallel()
	s := stageFor(t)
	s.client.call(s.a.settings.GRPC, "unknown", tokenGap)
	assert.ErrorContains(t, s.finish(), `nobody holds "unknown"`)
	s.err = nil
	s.hold(time.Hour, "2X2")
	assert.ErrorContains(t, s.err, "wrong answer")
}

func TestOwnEtcdAndKeep(t *testing.T) {
	t.Parallel()
	cluster := lab.ClusterFor(t, lab.Options{})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var out lab.Output
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, &out, options{endpoints: "http://" + cluster.Endpoints()[0], keep: true, limit: limit})
	}()
	urls := regexp.MustCompile(`http://\S+/readyz`)
	lab.Await(t, "it prints the URLs", func() bool { return len(ended) > 0 || urls.MatchString(out.String()) })
	if len(ended) > 0 {
		t.Fatal(<-ended, &out)
	}
	lab.Await(t, "they answer", lab.Answers(urls.FindString(out.String()), 200))
	interrupt()
	assert.NoError(t, <-ended)
}

func TestABadEndpointIsNamed(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), io.Discard, options{endpoints: "https://etcd:2379"}), `"https://etcd:2379" is not host:port`)
}
