package witness_test

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/health/health/healthtest"
	"github.com/health/health/witness"
)

// echoingWork answers with the question.
type echoingWork struct{}

func (echoingWork) Evidence() witness.Evidence { return witness.Evidence{} }

func (echoingWork) Answer(_ witness.Asker, question json.RawMessage) json.RawMessage { return question }

func requireLinesOfText(t *testing.T, text string, lines int) {
	require.True(t, utf8.ValidString(text), "%q", text)
	require.Equal(t, lines, strings.Count(text, "\n"), "%q", text)
	require.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }), "%q", text)
}

// FuzzDetail gives a well-formed reply any detail and any state.
func FuzzDetail(f *testing.F) {
	f.Add(`{"version":"v1","refused":["etcd"],"work":["work"],"topic":"work","answer":{"n":1}}`, `{"host":"a"}`)
	f.Add(`{"version":"\n\u001b[2J","refused":null,"work":["etcd","\n"],"topic":"other","answer":1}`,
		`{"version":"\r","stage":"\t","more":-1,"checks":[{"name":"\n","status":"\n","reason":"\u202e","detail":"\n"}]}`)
	f.Add(`{"version":"`+strings.Repeat("v", 2000)+`"}`, `null`)
	f.Add(`[]`, `7`)
	f.Fuzz(func(t *testing.T, detail, state string) {
		synctest.Test(t, func(t *testing.T) {
			peer := body(200, strings.TrimSuffix(reply("a", "pass", 0, true), "}")+`,"detail":`+detail+`,"state":`+state+"}")
			err := verdict(t, true, peer)
			require.ErrorIs(t, err, errDown)
			require.Less(t, len(err.Error()), 400)
			requireLinesOfText(t, err.Error(), 0)

			cfg := config(map[string]network{"peer": peer})
			cfg.Token = "secret"
			fleet, err := witness.NewFleet(healthtest.New(t), cfg)
			require.NoError(t, err)
			round, err := fleet.Compare("work", echoingWork{}).Ask(t.Context(), witness.AllPeers, nil)
			require.NoError(t, err)
			for _, p := range round.Peers {
				require.True(t, p.Answer == nil || json.Valid(p.Answer))
				require.LessOrEqual(t, len(p.Answer)+len(p.Version), 48<<10)
			}

			req, view := httptest.NewRequest(http.MethodGet, "/?fleet", nil), httptest.NewRecorder()
			req.Header.Set("Authorization", "Bearer secret")
			fleet.ServeHTTP(view, req)
			requireLinesOfText(t, view.Body.String(), 3) // They are the peer's, our own, and the sum.
			require.Less(t, view.Body.Len(), 12<<10)
		})
	})
}

// FuzzQuestion sends any header Witness-Question, as it is and in base64.
func FuzzQuestion(f *testing.F) {
	f.Add(`{"id":"a","version":"v2","topic":"work","text":{"spanNanos":1}}`)
	f.Add(`{"id":"\n","topic":"work","text":"<<<","inviteNanos":9223372036854775807}`)
	f.Add(`{"id":"a","inviteNanos":-1,"text":null}`)
	f.Add(`====`)
	f.Fuzz(func(t *testing.T, text string) {
		synctest.Test(t, func(t *testing.T) {
			cfg := config(map[string]network{"peer": says("a", "pass", 0, true)})
			cfg.Token = "secret"
			fleet, err := witness.NewFleet(healthtest.New(t), cfg)
			require.NoError(t, err)
			fleet.Compare("work", echoingWork{})
			answer := func(header string) (fields map[string]json.RawMessage) {
				req, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
				req.Header.Set("Authorization", "Bearer secret")
				req.Header.Set("Witness-Question", header)
				fleet.ServeHTTP(w, req)
				require.Less(t, w.Body.Len(), 28<<10)
				require.NoError(t, json.Unmarshal(w.Body.Bytes(), &fields))
				delete(fields, "detail")
				return fields
			}
			vote := answer("")
			require.Equal(t, vote, answer(text), "a question changes no vote")
			require.Equal(t, vote, answer(base64.StdEncoding.EncodeToString([]byte(text))), "a question changes no vote")
		})
	})
}
