package health_test

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health"
)

type vars = map[string]string

func TestFlagAndModeVariables(t *testing.T) {
	for _, tc := range []struct {
		inCode health.Mode
		env    vars
		want   health.Mode
	}{
		{health.Enforce, vars{}, health.Observe},
		{health.Enforce, vars{"KV": ` "" `}, health.Observe},
		{health.Enforce, vars{"KV": "No"}, health.Observe},
		{health.Enforce, vars{"KV": " 'TRUE'\r\n"}, health.Enforce},
		{health.Observe, vars{"KV": "1"}, health.Observe},
		{health.Off, vars{"KV": "0"}, health.Off},
		{health.Enforce, vars{"KV": "off", "HEALTH_ETCD_MODE": "Enforce"}, health.Enforce},
		{health.Enforce, vars{"KV": "on", "HEALTH_ETCD_MODE": "off"}, health.Off},
		{health.Off, vars{"KV": "on", "HEALTH_ETCD_MODE": "observe"}, health.Observe},
		{health.Enforce, vars{"KV": "on", "HEALTH_ETCD_MODE": "false"}, health.Off}, // YAML's unquoted off
		{health.Enforce, vars{"KV": "on", "HEALTH_ETCD_MODE": "Disabled"}, health.Off},
		{health.Off, vars{"HEALTH_ETCD_MODE": "true"}, health.Enforce},
		{health.Observe, vars{"HEALTH_ETCD_MODE": "on"}, health.Enforce},
	} {
		r := newRig(t, health.Config{Env: tc.env},
			health.Check{Name: "etcd", Checker: new(health.Gate), Flag: "KV", Mode: tc.inCode},
			health.Check{Name: "shares-the-flag", Checker: passing(), Flag: "KV", Mode: health.Off})
		r.Start()
		assert.Equal(t, tc.want, r.result("etcd").Mode, tc)
		assert.Equal(t, tc.want != health.Enforce, r.IsReady(), tc)
	}
}

func TestVariablesOverrideTheCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := passing()
		r := newRig(t, health.Config{EnvPrefix: "APP", Env: vars{
			"APP_MY_DB_1_GRACE": "0", "APP_MY_DB_1_INTERVAL": "100 s", "APP_MY_DB_1_TIMEOUT": "20",
			"APP_MY_DB_1_RETRY_INTERVAL": "1min", "APP_MY_DB_1_SUCCESS_THRESHOLD": "2", "HEALTH_MY_DB_1_MODE": "off",
		}}, health.Check{Name: "my-db.1", Checker: db, Grace: time.Hour}).start()
		assert.Len(t, r.log.with("variable in force"), 5)
		assert.Len(t, r.log.with("check=my-db.1 variable=APP_MY_DB_1_TIMEOUT value=20"), 1)

		db.Hang()
		elapse(89 * time.Second)
		assert.Equal(t, 1, db.Calls())
		elapse(31 * time.Second)
		assert.EqualError(t, r.Err(0), "my-db.1: timed out after 20s")
		db.Pass()
		elapse(time.Minute)
		assert.Equal(t, 3, db.Calls())
		assert.False(t, r.IsReady())
		elapse(time.Minute)
		assert.True(t, r.IsReady())
	})
}

func TestTheProcessEnvironmentIsReadOnceInNew(t *testing.T) {
	t.Setenv("HEALTH_DB_GRACE", "7s")
	reg := health.New(health.Config{})
	t.Setenv("HEALTH_DB_GRACE", "8s")
	require.NoError(t, reg.Register(health.Check{Name: "db", Checker: passing()}))
	res, _ := reg.Result("db")
	assert.Equal(t, 7*time.Second, res.Grace)
}

func TestUnreadableVariablesNameTheValueAndTheForms(t *testing.T) {
	err := health.New(health.Config{EnvPrefix: "HEALTH_", Env: vars{
		"KV": "maybe", "HEALTH_DB_MODE": "strict", "HEALTH_DB_GRACE": "-1s", "HEALTH_DB_INTERVAL": "0",
		"HEALTH_DB_TIMEOUT": "3\nweeks", "HEALTH_DB_RETRY_INTERVAL": "0s", "HEALTH_DB_SUCCESS_THRESHOLD": "0",
	}}).Register(health.Check{Name: "db", Checker: passing(), Flag: "KV"})
	for _, want := range []string{
		`KV="maybe": want true/false`, `HEALTH_DB_MODE="strict": want enforce, observe or off`,
		`HEALTH_DB_GRACE="-1s": want a duration of zero or more, such as 30s`, `HEALTH_DB_INTERVAL="0": want a duration above zero`,
		`HEALTH_DB_TIMEOUT="3\nweeks"`, `HEALTH_DB_RETRY_INTERVAL="0s"`, `HEALTH_DB_SUCCESS_THRESHOLD="0": want a whole number`,
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, health.New(health.Config{EnvPrefix: "MY APP"}).Register(), `EnvPrefix "MY APP"`)
}

func TestChecksMayNotShareAnOverride(t *testing.T) {
	for _, tc := range [][3]string{
		{"a-b", "A.B", "HEALTH_A_B_MODE"},
		{"db", "db-retry", "HEALTH_DB_RETRY_INTERVAL"},
		{"db-retry", "db", "HEALTH_DB_RETRY_INTERVAL"},
	} {
		r := newRig(t, health.Config{}, health.Check{Name: tc[0], Checker: passing()})
		second := health.Check{Name: tc[1], Checker: passing()}
		assert.ErrorContains(t, r.Register(second), "would share "+tc[2])
		r.Unregister(tc[0])
		assert.NoError(t, r.Register(second))
	}
}

func TestAMisspeltVariableGetsOneWarningWithTheNearestName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, health.Config{Env: vars{
			"HEALTH_ECTD_GRACE": "5", "health_db_mode": "off", "HEALTH_KV": "on", "HEALTH_DB_PORT": "5432", "HEALTH_EMPTY": "", "HEALTHY": "1",
			"HEALTH_PORT": "tcp://127.0.0.1:80", "HEALTH_SERVICE_HOST": "127.0.0.1", "HEALTH_SERVICE_PORT": "80",
			"HEALTH_API_SERVICE_PORT_HTTP": "80", "HEALTH_PORT_80_TCP": "tcp://127.0.0.1:80", "HEALTH_PORT_80_TCP_ADDR": "127.0.0.1",
			"HEALTH_API_PORT_53_UDP_PORT": "53", "HEALTH_PORT_80_TCP_PROTO": "tcp",
		}}, health.Check{Name: "etcd", Checker: passing(), Flag: "HEALTH_KV"}, health.Check{Name: "db", Checker: passing()})
		assert.Equal(t, []string{
			"WARN health variable matches no check registered so far variable=HEALTH_DB_PORT nearest=HEALTH_DB_MODE",
			"WARN health variable matches no check registered so far variable=HEALTH_ECTD_GRACE nearest=HEALTH_ETCD_GRACE",
			"WARN health variable matches no check registered so far variable=health_db_mode nearest=HEALTH_DB_MODE",
		}, r.start().start().log.with("WARN"))
	})
}

func TestAMisspeltFlagGetsAWarningThatNamesBoth(t *testing.T) {
	for typed, warns := range map[string]bool{
		"kv_readiness": true, "KV_READYNESS": true, "KV-READINESS": true, "KV_READINES": true, "VK_READINESS": true,
		"KV_READINESS": false, "DB_READINESS": false, "KV_LIVENESS": false, "PATH": false,
	} {
		for _, late := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t, health.Config{Env: vars{typed: "on"}}, health.Check{Name: "db", Checker: passing(), Flag: "DB_READINESS", Mode: health.Off})
				if late {
					r.Start()
				}
				require.NoError(t, r.Register(
					health.Check{Name: "a", Checker: passing(), Flag: "KV_READINESS"}, health.Check{Name: "b", Checker: passing(), Flag: "KV_READINESS"}))
				lines := r.start().log.with("similar name is set flag=KV_READINESS variable=" + typed)
				assert.Equal(t, warns, len(lines) == 1, "%s: %q", typed, r.log.with("WARN"))
			})
		}
	}
}

func TestSlipsAreFoundAmongManyChecks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		meant := vars{
			"HEALTH_XHARD_1234_GRACE": "HEALTH_SHARD_1234_GRACE", "HEALTH_SHARD_0077X_MODE": "HEALTH_SHARD_0077_MODE",
			"HEALTH_SHARD_0500_MOED": "HEALTH_SHARD_0500_MODE", "HELTH_SHARD_0001_MODE": "HEALTH_SHARD_0001_MODE",
			"HEALTH-SHARD-0002-RETRY-INTERVAL": "HEALTH_SHARD_0002_RETRY_INTERVAL",
		}
		r := newRig(t, health.Config{Env: meant})
		for i := range 2000 {
			require.NoError(t, r.Register(health.Check{Name: fmt.Sprintf("shard-%04d", i), Mode: health.Off}))
		}
		r.Start()
		for typed, name := range meant {
			assert.Len(t, r.log.with("variable="+typed+" nearest="+name), 1, typed)
		}
	})
}

func TestAForgottenUnitIsRefusedWithTheFormsToWrite(t *testing.T) {
	r := newRig(t, health.Config{Env: vars{"HEALTH_DB_TIMEOUT": "3 µs", "HEALTH_DB_RETRY_INTERVAL": "30000"}}, health.Check{Name: "ok", Checker: passing()})
	err := r.Register(health.Check{Name: "db", Checker: passing(), Grace: 30, Interval: 5000}, health.Check{Name: "loop", Checker: health.NewHeartbeat(60)})
	for _, want := range []string{
		"Grace is 30ns, since a bare number in Go is nanoseconds: write 30 * time.Second or 30 * time.Millisecond", "Interval is 5µs", "maxSilence is 60ns",
		`HEALTH_DB_TIMEOUT="3 µs": want a duration of at least 1ms`,
		`HEALTH_DB_RETRY_INTERVAL="30000": a number from 1000 up needs a unit: write 30000ms for 30s, or 30000s for 8h20m0s`,
	} {
		assert.ErrorContains(t, err, want)
	}
	for value, ok := range map[string]bool{"999": true, "999.9": true, "1000": false, ` "+1000.0" `: false, "1000s": true, "1000 ms": true} {
		assert.Equal(t, ok, r.Override(vars{"HEALTH_OK_GRACE": value}) == nil, value)
	}
}

func TestTheSearchForMisspeltNamesHoldsNobodyUp(t *testing.T) {
	r, layer := newRig(t, health.Config{}), vars{}
	for i := range 2000 {
		name := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i)))
		require.NoError(t, r.Register(health.Check{Name: name, Mode: health.Off}))
		layer[fmt.Sprintf("HEALTH_%X_MODE", sha256.Sum256([]byte(name)))] = "off"
	}
	r.Start()
	r.override(layer)
	r.Close()
	require.Eventually(t, func() bool { return len(r.log.now("matches no check")) == 2000 }, time.Minute, time.Millisecond)
	assert.Greater(t, len(r.log.now("nearest=(none)")), 1900, "its work is bounded")
}

func TestAnAbsentDependencyCanBeSwitchedOff(t *testing.T) {
	broken := misconfigured{passing(), func() error { return errDown }}
	for _, checker := range []health.Checker{nil, (*health.Gate)(nil), (*health.Heartbeat)(nil), health.NewHeartbeat(0), broken} {
		r := newRig(t, health.Config{Env: vars{"HEALTH_B_MODE": "off", "HEALTH_C_MODE": "observe"}},
			health.Check{Name: "a", Checker: checker, Mode: health.Off, Probes: all}, health.Check{Name: "b", Checker: checker})
		assert.Error(t, r.Register(health.Check{Name: "c", Checker: checker, Mode: health.Off}), "the variable has it run")
		r.Start()
		r.Pause()
		r.Resume()
		r.refresh()
		assert.Equal(t, all, r.verdicts())
		assert.True(t, r.Unregister("a"))
	}
}
