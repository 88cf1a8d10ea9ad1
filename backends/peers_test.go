package backends_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/backends"
)

func ExamplePeers() {
	peers, err := backends.NewPeers(backends.PeersConfig{Probe: func(context.Context, string) error { return nil }})
	if err != nil {
		log.Fatal(err)
	}
	defer peers.Close()

	// On each change of the records:
	if err := peers.Follow(map[string][]string{"127.0.0.1:8081": {"iris"}, "127.0.0.1:8082": {"bert"}}); err != nil {
		log.Print(err)
	}
	fmt.Println(peers.Pick("bert"))
	// Output: 127.0.0.1:8082 true
}

type holdings = map[string][]string

// A mesh is peers whose probes reach a fake for each address.
type mesh struct {
	*backends.Peers
	rig
}

func newMesh(t *testing.T, first holdings) *mesh {
	m := new(mesh)
	var err error
	m.Peers, err = backends.NewPeers(backends.PeersConfig{Probe: func(ctx context.Context, addr string) error { return m.pod(addr).Check(ctx) }})
	require.NoError(t, err)
	t.Cleanup(m.Close)
	require.NoError(t, m.Follow(first))
	return m
}

// picks returns every peer that is picked, after a while.
func (m *mesh) picks(after time.Duration, what string) []string {
	time.Sleep(after)
	synctest.Wait()
	seen := map[string]bool{}
	for range 200 {
		if addr, ok := m.Pick(what); ok {
			seen[addr] = true
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestAPeerThatFailsIsLeftWhileAnotherHolderPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMesh(t, holdings{a: {"x", "y"}, b: {"x"}, c: nil})
		assert.Equal(t, list(a, b), m.picks(0, "x"))
		assert.Equal(t, list(a, b, c), m.picks(0, ""))
		assert.Empty(t, m.picks(0, "z"))

		m.pod(a).Fail(health.Excused(errRefused))
		assert.Equal(t, list(b), m.picks(200*time.Millisecond, "x"))
		assert.Equal(t, list(a), m.picks(0, "y"), "the only holder is worth a try")
		m.pod(a).Pass()
		m.pod(b).Hang()
		assert.Equal(t, list(a), m.picks(1200*time.Millisecond, "x"))
	})
}

func TestAPeerWhoseRecordHasGoneLingersOnlyWhileItPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMesh(t, holdings{a: {"x"}, b: {"x"}, c: {"x"}})
		m.picks(0, "")
		require.NoError(t, m.Follow(nil))
		assert.Equal(t, list(a, b, c), m.picks(10*time.Second, "x"))

		m.pod(a).Fail(errRefused)
		require.NoError(t, m.Follow(holdings{b: {"y"}}))
		assert.Equal(t, list(c), m.picks(2*time.Second, "x"))
		m.pod(a).Pass()
		assert.Equal(t, list(b, c), m.picks(47*time.Second, ""))
		assert.Equal(t, list(b), m.picks(2*time.Second, ""))
		calls := m.pod(c).Calls()
		m.picks(time.Minute, "")
		assert.Equal(t, calls, m.pod(c).Calls())
	})
}

func TestAMalformedPeerSpoilsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMesh(t, holdings{a: {"x"}, "b\n": {"x"}})
		assert.Equal(t, list(a), m.picks(0, "x"))
		assert.EqualError(t, m.Check(t.Context()), `the peer "b\n" is left out: it is not host:port`)
		require.NoError(t, m.Follow(holdings{a: nil}))
		assert.NoError(t, m.Check(t.Context()))
		m.pod(a).Fail(health.NoGrace(errRefused))
		m.picks(time.Second, "")
		assert.Equal(t, health.OutcomeExcused, health.OutcomeOf(m.Check(t.Context())))
		m.Close()
		assert.ErrorIs(t, m.Follow(nil), health.ErrClosed)
	})
	_, err := backends.NewPeers(backends.PeersConfig{Linger: 60, Timeout: -1})
	assert.ErrorContains(t, err, "Linger is 60ns")
	assert.ErrorContains(t, err, "Timeout is negative")
}
