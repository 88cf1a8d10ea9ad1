package envvalue_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/internal/envvalue"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	for _, s := range []string{
		"90", "90s", "90S", "1m30s", "1.5m", "1.5 Minutes", "90 s", "90sec", "90\u00a0seconds", "90000 ms", "0.025 hours",
		" 90 ", "90s\r\n", `"90s"`, `' 90 s '`, `"'90'"`, "“90s”", "\ufeff90", "+90", "090", "90.0",
		"1min 30s", "1m 30s", "1min30sec", "1 min, 30 s", "1 minute and 30 seconds", "0h 1 m 30000ms",
	} {
		d, err := envvalue.Duration(envvalue.Clean(s))
		assert.NoError(t, err, "%q", s)
		assert.Equal(t, 90*time.Second, d, "%q", s)
	}
	for _, s := range []string{
		"s", ".", "-1", "-1s", "-0.1 min", "1,5", "1 000", "1e3", "0x10", "nan", "inf", "1:30", "3 months", "1.2.3",
		"30s # note", `"30s`, `"30s'`, "99999999999", "30 s s", "1m 30", "1 30s", "1m,", "1m and", "1m -30s", "1,5s",
	} {
		_, err := envvalue.Duration(envvalue.Clean(s))
		assert.ErrorContains(t, err, "want a duration", "%q", s)
	}
}

func TestBooleans(t *testing.T) {
	for want, words := range map[bool][]string{
		true:  {"true", "1", "ON", "Yes", `"enabled"`},
		false: {"FALSE", "0", "off\n", " no", "'Disabled'"},
	} {
		for _, s := range words {
			got, err := envvalue.Bool(envvalue.Clean(s))
			assert.NoError(t, err, s)
			assert.Equal(t, want, got, s)
		}
	}
	for _, s := range []string{"2", "ture", "yes please", "-1"} {
		_, err := envvalue.Bool(s)
		assert.Error(t, err, s)
	}
}

func TestCounts(t *testing.T) {
	n, err := envvalue.Count("010")
	assert.NoError(t, err)
	assert.Equal(t, 10, n)
	for _, s := range []string{"0", "-1", "1.5", "three", "99999999999"} {
		_, err := envvalue.Count(s)
		assert.Error(t, err, s)
	}
}

func TestListsAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{
		"a:1,[::1]:2", "a:1; [::1]:2;", "a:1 [::1]:2", "\ufeffa:1\r\n[::1]:2\r\n", `"a:1", "[::1]:2"`, `'a:1,[::1]:2'`,
		`["a:1","[::1]:2"]`, "- a:1\n- '[::1]:2'\n", "# the peers\na:1 # the first\n[::1]:2",
	} {
		assert.Equal(t, []string{"a:1", "[::1]:2"}, envvalue.Words(text), text)
	}
	for _, text := range []string{
		"/a,/b c", "/a;/b c", "/a" + string(filepath.ListSeparator) + "/b c", "/a /b c", `"/a" "/b c"`, "- /a\n- /b c\n", "[/a, /b c]",
	} {
		assert.Equal(t, []string{"/a", "/b c"}, envvalue.Paths(text), text)
	}
}
