package health_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

func ask(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

// groupVerdict returns whether the group is ready, having checked that every way of asking agrees.
func groupVerdict(t testing.TB, g *health.Group) bool {
	t.Helper()
	ready := g.IsReady()
	require.Equal(t, ready, g.Err() == nil, "Err")
	require.Equal(t, ready, g.Report().Status != health.Fail, "Report")
	require.Equal(t, ready, ask(g, "/").Code == 200)
	require.Equal(t, ready, ask(g, "/?verbose").Code == 200)
	return ready
}

func TestAGroupFollowsItsOwnChecksAndTheLifeCycle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var boot, db, primary, search health.Gate
		r := newRig(t, showAll, health.Check{Name: "boot", Checker: &boot, Probes: health.Startup}, health.Check{Name: "db", Checker: &db},
			health.Check{Name: "primary", Checker: &primary, GroupOnly: true}, health.Check{Name: "search", Checker: &search})
		writes, err := r.Group("writes", "primary", "db")
		require.NoError(t, err)
		assert.ErrorIs(t, writes.Err(), health.ErrNotStarted)

		r.Start()
		db.Open()
		assert.EqualError(t, writes.Err(), "boot: gate is shut; primary: gate is shut")
		boot.Open()
		search.Open()
		assert.Equal(t, all, r.verdicts())
		assert.Contains(t, r.body("/readyz?verbose"), "[+]primary warn: failing, but holds back only its groups: gate is shut\n")
		assert.Equal(t, 503, r.code("/readyz/primary"))
		assert.Equal(t, "[+]db ok\n[-]primary failed: gate is shut\nreadyz check failed\n", ask(writes, "/").Body.String())
		assert.Equal(t, "ok", ask(writes, "/?exclude=primary").Body.String())

		primary.Open()
		search.Shut(nil)
		assert.True(t, groupVerdict(t, writes) && !r.IsReady())

		r.Unregister("db")
		assert.False(t, groupVerdict(t, writes))
		assert.Contains(t, ask(writes, "/").Body.String(), "[-]db failed: is not registered\n")
		require.NoError(t, r.Register(health.Check{Name: "db", Checker: &db}))
		assert.True(t, groupVerdict(t, writes))

		r.Drain()
		assert.ErrorIs(t, writes.Err(), health.ErrDraining)
		assert.Equal(t, 503, ask(writes, "/?exclude=db&exclude=primary").Code)
	})
}

func TestTheLifeCycleAloneHoldsAGroupBack(t *testing.T) {
	var boot, db, loop health.Gate
	db.Open()
	loop.Open()
	r := newRig(t, health.Config{}, health.Check{Name: "boot", Checker: &boot, Probes: health.Startup},
		health.Check{Name: "db", Checker: &db}, health.Check{Name: "loop", Checker: &loop, Probes: health.Liveness})
	group, err := r.Group("g", "db")
	require.NoError(t, err)
	for _, step := range []struct {
		what  string
		do    func()
		ready bool
	}{
		{"starting", r.Start, false},
		{"started", boot.Open, true},
		{"not live", func() { loop.Shut(nil) }, false},
		{"live again", loop.Open, true},
		{"resumed", func() { r.Pause(); boot.Shut(nil); r.Resume() }, false},
		{"started again", boot.Open, true},
		{"closed", r.Close, false},
	} {
		step.do()
		assert.Equal(t, step.ready, groupVerdict(t, group), step.what)
	}
}

func TestGroupMistakesAreErrors(t *testing.T) {
	r := newRig(t, health.Config{}, health.Check{Name: "a", Checker: passing()}, health.Check{Name: "b", Checker: passing()})
	first, err := r.Group("g", "a", "b")
	require.NoError(t, err)
	again, err := r.Group("g", "b", "a", "a")
	require.NoError(t, err)
	assert.Same(t, first, again)

	_, err = r.Group("g", "a")
	assert.ErrorContains(t, err, `group "g": it exists already`)
	_, err = r.Group("a b", "c")
	assert.ErrorContains(t, err, "the name must be")
	assert.ErrorContains(t, err, `check "c" is not registered`)
	assert.Equal(t, []*health.Group{first}, r.Groups())
	assert.ErrorContains(t, r.Register(health.Check{Name: "c", Checker: passing(), GroupOnly: true, Probes: all}), "GroupOnly is for Readiness alone")
}
