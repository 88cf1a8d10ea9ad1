package httpprobe_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/health/health"
	"github.com/health/health/httpprobe"
)

// stream answers with the parts, each sent at once, and leaves the body open.
func stream(t *testing.T, code int, parts ...string) string {
	return serve(t, func(w http.ResponseWriter, req *http.Request) {
		w.WriteHeader(code)
		for _, part := range parts {
			_, _ = io.WriteString(w, part)
			_ = http.NewResponseController(w).Flush()
		}
		<-req.Context().Done()
	}).URL
}

func TestAnOpenBodyDoesNotHoldUpAKnownResult(t *testing.T) {
	check := func(url, expect string) error {
		return httpprobe.New(url, httpprobe.Config{Expect: expect}).Check(t.Context())
	}
	assert.NoError(t, check(stream(t, 200, "all is well"), "well"))
	assert.NoError(t, check(stream(t, 200, strings.Repeat("x", 64<<10-4), "we", "ll"), "well"))
	assert.NoError(t, check(stream(t, 200, "data: ok\n\n"), ""))

	err := check(stream(t, 200, strings.Repeat("x", 64<<10-3), "well"), "well")
	assert.ErrorContains(t, err, `the body lacks "well"`)
	assert.NotErrorIs(t, err, health.ErrTimeout)
}

func TestABodyThatIsCutShortFails(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "100")
		_, _ = io.WriteString(w, "all is")
	})
	for _, expect := range []string{"", "well"} {
		assert.ErrorIs(t, httpprobe.New(server.URL, httpprobe.Config{Expect: expect}).Check(t.Context()), io.ErrUnexpectedEOF)
	}
}
