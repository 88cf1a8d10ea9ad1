package witness_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

// config lists the hosts as peers of the service "app".
func config(hosts map[string]network) witness.Config {
	var urls []string
	for host := range hosts {
		urls = append(urls, "http://"+host)
	}
	return witness.Config{Name: "app", Peers: witness.Static(urls...), Client: &http.Client{
		Transport: network(func(req *http.Request) (*http.Response, error) { return hosts[req.URL.Host](req) }),
	}}
}

func body(status int, text string) network {
	return serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "http://elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}))
}

func reply(id, result string, age time.Duration, everPassed bool) string {
	one := fmt.Sprintf(`"result":%q,"ageNanos":%d,"everPassed":%t`, result, age, everPassed)
	return fmt.Sprintf(`{"version":1,"name":"app","id":%q,%s,"able":true,"checks":{"etcd":{%[2]s}}}`, id, one)
}

func says(id, result string, age time.Duration, everPassed bool) network {
	return body(200, reply(id, result, age, everPassed))
}

func fails(err error) network {
	return func(*http.Request) (*http.Response, error) { return nil, &net.OpError{Op: "dial", Err: err} }
}

func counted(n *atomic.Int32, next network) network {
	return func(req *http.Request) (*http.Response, error) { n.Add(1); return next(req) }
}

func ask(h http.Handler, method, authorization string) *httptest.ResponseRecorder {
	req, w := httptest.NewRequest(method, "/", nil), httptest.NewRecorder()
	req.Header.Set("Authorization", authorization)
	h.ServeHTTP(w, req)
	return w
}

// verdict returns the result 10s into an outage in which the peers answer so.
// With met, they answered properly before it.
func verdict(t *testing.T, met bool, peers ...network) error {
	hosts := map[string]network{}
	for i, peer := range peers {
		if hosts[fmt.Sprint("p", i)] = peer; met {
			hosts[fmt.Sprint("p", i)] = says("earlier", "pass", 0, true)
		}
	}
	var inner healthtest.Fake
	w := unregistered(t, &inner, config(hosts))
	require.Equal(t, met, attempt(w) == nil)
	for i, peer := range peers {
		hosts[fmt.Sprint("p", i)] = peer
	}
	inner.Fail(errDown)
	_ = attempt(w)
	time.Sleep(10 * time.Second)
	return attempt(w)
}

func TestWhatCountsAsAVote(t *testing.T) {
	const ours, shared, nothing = "cut off: ", "shared outage: ", "no evidence yet of whose fault: "
	pass := reply("a", "pass", 0, true)
	edit := func(old, with string) []network { return []network{body(200, strings.ReplaceAll(pass, old, with))} }
	for name, tc := range map[string]struct {
		peers []network
		want  string
	}{
		"a pass":                 {[]network{body(200, pass)}, ours + "1 of 1"},
		"unknown fields":         {edit(`"result"`, `"later":[1,{}],"result"`), ours},
		"a pass from before":     {[]network{says("a", "pass", 11*time.Second, true)}, nothing + "1 of 1 peers answered, 0 with a fresh result"},
		"a failure":              {[]network{says("a", "fail", time.Minute, true)}, shared + "0 of 1"},
		"never passed":           {[]network{says("a", "fail", 0, false)}, nothing},
		"no result yet":          {[]network{says("a", "none", 0, false)}, nothing},
		"a third is not half":    {[]network{body(200, pass), says("b", "fail", 0, true)}, shared + "1 of 2"},
		"half is":                {[]network{body(200, pass), says("b", "fail", 0, true), says("c", "pass", 0, true)}, ours + "2 of 3"},
		"duplicates":             {[]network{body(200, pass), body(200, pass), says("b", "fail", 0, true)}, shared + "1 of 2"},
		"another service":        {edit("app", "other"), nothing},
		"another version":        {edit(`"version":1`, `"version":2`), nothing},
		"no checks":              {edit("checks", "x"), nothing},
		"another check":          {edit("etcd", "db"), nothing},
		"no age":                 {edit("ageNanos", "x"), nothing},
		"negative age":           {edit(":0,", ":-5,"), nothing},
		"no id":                  {edit(`"a"`, `""`), nothing},
		"unknown result":         {edit(`"pass"`, `"ready"`), nothing},
		"trailing text":          {edit("}}}", "}}}x"), nothing},
		"too long":               {edit("}}}", "}}}"+strings.Repeat(" ", 4096)), nothing},
		"not found":              {[]network{body(404, pass)}, nothing + "0 of 1 peers answered, 0 with a fresh result (status 404 Not Found)"},
		"a redirect":             {[]network{body(302, pass)}, nothing},
		"refused":                {[]network{fails(syscall.ECONNREFUSED)}, nothing},
		"no such host":           {[]network{fails(&net.DNSError{Err: "no such host", IsNotFound: true})}, nothing},
		"silent but for one":     {[]network{silence, fails(syscall.ECONNREFUSED)}, nothing},
		"silent and unreachable": {[]network{silence, fails(syscall.ENETUNREACH), fails(syscall.EHOSTUNREACH)}, ours + "3 of 3 peers are silent"},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := verdict(t, true, tc.peers...)
			assert.ErrorContains(t, err, tc.want, name)
			assert.Equal(t, !strings.HasPrefix(tc.want, ours), health.IsDegraded(err), name)
		})
	}
	synctest.Test(t, func(t *testing.T) {
		assert.ErrorContains(t, verdict(t, false, silence), nothing, "silent, but so they always were")
	})
}

func TestTheReplyIsTheRawResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inner healthtest.Fake
		w := unregistered(t, &inner, config(map[string]network{"a": says("a", "fail", 0, true)}))
		var self struct{ ID string }
		require.NoError(t, json.Unmarshal(ask(w, "GET", "").Body.Bytes(), &self))
		assert.Equal(t, reply(self.ID, "none", 0, false)+"\n", ask(w, "GET", "").Body.String())

		require.NoError(t, attempt(w))
		time.Sleep(time.Second)
		assert.Equal(t, reply(self.ID, "pass", time.Second, true)+"\n", ask(w, "GET", "").Body.String())

		inner.Hang()
		require.True(t, health.IsDegraded(attempt(w)))
		assert.Equal(t, reply(self.ID, "fail", 2*time.Second, true)+"\n", ask(w, "GET", "").Body.String())
		assert.Equal(t, 405, ask(w, "POST", "").Code)
		assert.Equal(t, 2, inner.Calls())
	})
}

func TestTokenOverTLS(t *testing.T) {
	peer := unregistered(t, new(healthtest.Fake), witness.Config{Token: "right", Peers: witness.Static("http://127.0.0.1:1")})
	for _, authorization := range []string{"", "right", "Bearer ", "Bearer righ", "Bearer right2"} {
		assert.Equal(t, 401, ask(peer, "GET", authorization).Code, authorization)
	}
	server := httptest.NewTLSServer(peer)
	defer server.Close()
	with := func(token string) error {
		return attempt(unregistered(t, new(healthtest.Fake), witness.Config{Peers: witness.Static(server.URL), Client: server.Client(), Token: token}))
	}
	assert.NoError(t, with("right"))
	assert.ErrorContains(t, with("wrong"), "status 401")
}

func FuzzReply(f *testing.F) {
	f.Add(reply("a", "pass", 0, true))
	f.Add(reply("a", "fail", math.MaxInt64, true))
	f.Add(reply("a", "pass", math.MaxInt64, true))
	f.Add(`{"version":1,"name":"\n","ageNanos":null}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, text string) {
		synctest.Test(t, func(t *testing.T) {
			err := verdict(t, true, body(200, text))
			require.ErrorIs(t, err, errDown)
			require.Less(t, len(err.Error()), 200)
			if health.IsDegraded(err) {
				return
			}
			// Only a well-formed, fresh pass from our own service may remove a replica.
			var got struct {
				Version  int64
				Name, ID string
				Checks   map[string]struct {
					Result   string
					AgeNanos int64
				}
			}
			require.NoError(t, json.Unmarshal([]byte(text), &got))
			require.Equal(t, "1 app pass", fmt.Sprint(got.Version, " ", got.Name, " ", got.Checks["etcd"].Result))
			require.True(t, got.ID != "" && got.Checks["etcd"].AgeNanos >= 0 && got.Checks["etcd"].AgeNanos < int64(10*time.Second))
		})
	})
}

func TestWithoutATokenOnlyListedAddressesAreTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		urls, lookups := []string{"http://192.0.2.1:8080/witness"}, 0
		fleet, err := witness.NewFleet(healthtest.New(t), witness.Config{Peers: witness.PeersFunc(func(context.Context) ([]string, error) {
			lookups++
			return urls, nil
		})})
		require.NoError(t, err)
		trusts := func(from string) bool { return fleet.Trusts(&http.Request{RemoteAddr: from}) }

		assert.True(t, trusts("192.0.2.1:50000"))
		assert.True(t, trusts("[::ffff:192.0.2.1]:50000"))
		for range 100 {
			assert.False(t, trusts("192.0.2.2:50000") || trusts("127.0.0.6:50000") || trusts("127.0.0.1:50000") || trusts("@"))
		}
		assert.Equal(t, 1, lookups, "strangers cause no flood of look-ups")

		urls = []string{"http://192.0.2.2:8080/witness"}
		time.Sleep(3 * time.Second)
		assert.True(t, trusts("192.0.2.2:50000"), "a new peer")
		assert.False(t, trusts("192.0.2.1:50000"), "a former one")
	})
}
