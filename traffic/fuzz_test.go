package traffic_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/health/health"
	"github.com/health/health/traffic"
	"github.com/health/health/witness"
)

// A listener is a replica whose three peers say whatever the fuzzer likes.
type listener struct {
	t       *testing.T
	reg     *health.Registry
	fleet   *witness.Fleet
	checker *traffic.Checker
}

// newListener starts a replica of that version. Its peers have theirs, and give answer to every question.
func newListener(t *testing.T, version, theirs, answer string) *listener {
	peers := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var question struct{ Topic string }
		text, _ := base64.StdEncoding.DecodeString(req.Header.Get("Witness-Question"))
		_ = json.Unmarshal(text, &question) // Without a topic, the answer is ignored.
		const pass = `"result":"pass","ageNanos":0,"everPassed":true`
		quoted, _ := json.Marshal(theirs)
		fmt.Fprintf(w, `{"version":1,"name":"shop","id":%q,%s,"able":true,"checks":{"traffic":{%[2]s}},`, req.URL.Host, pass)
		fmt.Fprintf(w, `"detail":{"version":%s,"topic":%q,"answer":%s}}`, quoted, question.Topic, answer)
	})
	l := &listener{t: t, reg: health.New(health.Config{Env: map[string]string{}, Logger: slog.New(slog.DiscardHandler)})}
	t.Cleanup(l.reg.Close)
	var err error
	l.fleet, err = witness.NewFleet(l.reg, witness.Config{
		Name: "shop", Version: version, Token: "secret",
		Peers: witness.Static("http://a", "http://b", "http://c"), Client: &http.Client{Transport: direct{peers}},
	})
	require.NoError(t, err)
	l.checker = traffic.New(l.fleet, traffic.Config{})
	require.NoError(t, l.reg.Register(
		health.Check{Name: "traffic", Checker: l.checker},
		health.Check{Name: "handlers", Checker: l.checker.Handlers(), Probes: health.Liveness},
		health.Check{Name: "rollout", Checker: l.checker.Rollout()},
	))
	l.reg.Start()
	return l
}

// failFor fails ten requests a second, so that the replica has reason to ask and to speak.
func (l *listener) failFor(seconds int) {
	handler := l.checker.Wrap(status(http.StatusInternalServerError))
	req := httptest.NewRequest(http.MethodGet, "/items", nil)
	for range seconds {
		for range 10 {
			handler.ServeHTTP(discard{}, req)
		}
		time.Sleep(time.Second)
		l.requireSaneResults()
	}
}

// requireSaneResults looks at the checks' errors, which are what the log and the view of the fleet repeat.
func (l *listener) requireSaneResults() {
	require.True(l.t, l.reg.IsLive())
	for _, res := range l.reg.Report(health.Readiness | health.Liveness).Checks {
		require.NotErrorIs(l.t, res.Err, health.ErrPanic)
		text := fmt.Sprint(res.Err)
		require.Less(l.t, len(text), 1000)
		isText := utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
		require.True(l.t, isText, "%q", text)
	}
}

// ask puts a question to the replica, as a peer of that id and version, and returns the answer.
func (l *listener) ask(topic, id, version, text string) json.RawMessage {
	head, _ := json.Marshal(map[string]string{"id": id, "version": version, "topic": topic})
	question := strings.TrimSuffix(string(head), "}") + `,"text":` + text + "}"
	req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
	req.Header.Set("Authorization", "Bearer secret")
	req.Header.Set("Witness-Question", base64.StdEncoding.EncodeToString([]byte(question)))
	l.fleet.ServeHTTP(w, req)
	var reply struct {
		Detail struct{ Answer json.RawMessage }
	}
	require.NoError(l.t, json.Unmarshal(w.Body.Bytes(), &reply))
	return reply.Detail.Answer
}

// requireAnswers shows that what the replica remembers is bounded, since an answer of over 24 KiB is not sent.
func (l *listener) requireAnswers() {
	require.NotEmpty(l.t, l.ask("rollout", "an honest peer", "v3", `{"claim":1}`))
	require.NotEmpty(l.t, l.ask("traffic", "an honest peer", "v3", `{"spanNanos":1000000000}`))
}

const (
	goodRoutes = `"routes":[{"name":"GET /items","times":[0,100]}]`
	oddRoutes  = `"routes":[{"name":"GET /{\n}","times":[1099511627776],"waiting":1099511627776,"failed":9,"failedWith":"\u001b[2J\n"}]`
)

func FuzzReport(f *testing.F) {
	f.Add(`{` + goodRoutes + `,"ageNanos":1,"clients":2}`)
	f.Add(`{` + oddRoutes + `,"ageNanos":-9223372036854775808,"clients":-1,"strained":true,"fleetIsFull":true,"stuck":true,"restart":2}`)
	f.Add(`{"routes":[{"name":"GET /items","failed":-1},{"name":"","guessed":true}]}`)
	f.Add(`null`)
	f.Fuzz(func(t *testing.T, report string) {
		synctest.Test(t, func(t *testing.T) {
			l := newListener(t, "", "", report)
			l.failFor(10)
			require.NotEmpty(t, l.ask("traffic", "an honest peer", "", `{}`))
		})
	})
}

func FuzzRolloutReport(f *testing.F) {
	f.Add("v1", `{`+goodRoutes+`,"proven":["v1"],"queue":["x"]}`)
	f.Add("v1", `{`+goodRoutes+`,"proven":["v1"],"overloaded":true}`)
	f.Add("\n", `{`+oddRoutes+`,"incumbent":true,"uptimeNanos":9223372036854775807,"bad":"\n\u001b[2J"}`)
	f.Add(strings.Repeat("v", 30<<10), `{"incumbent":true,"uptimeNanos":9223372036854775807}`)
	f.Add("v1", `null`)
	f.Fuzz(func(t *testing.T, version, report string) {
		synctest.Test(t, func(t *testing.T) {
			l := newListener(t, "v2", version, report)
			l.failFor(10)
			l.requireAnswers()
		})
	})
}

// FuzzQuestions asks one question from more replicas and versions than a replica remembers.
func FuzzQuestions(f *testing.F) {
	f.Add("a", "v2", `{"spanNanos":1000000000,"claim":1}`)
	f.Add("\n", "\n", `{"spanNanos":-9223372036854775808,"claim":255,"bad":"\n\u001b[2J"}`)
	f.Add(strings.Repeat("<", 100), strings.Repeat("<", 100), `{"spanNanos":9223372036854775807,"claim":3,"proven":true}`)
	f.Add("a", "v2", `[]`)
	f.Fuzz(func(t *testing.T, id, version, question string) {
		synctest.Test(t, func(t *testing.T) {
			l := newListener(t, "v1", "v1", "{}")
			l.failFor(1)
			for i := range 40 {
				l.ask("traffic", id, version, question)
				l.ask("rollout", fmt.Sprint(id, i), "v3", question)
				l.ask("rollout", id, fmt.Sprint(version, i), question)
			}
			l.failFor(2)
			l.requireAnswers()
		})
	})
}
