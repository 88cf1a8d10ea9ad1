// Package health answers readiness, liveness and startup probes from checks
// that run in the background.
//
// Package service wires a whole service in a few lines. Beneath it, a [Registry]
// holds checks. Register them, call [Registry.Start], and mount the
// handlers:
//
//	reg := health.New(health.Config{})
//	err := reg.Register(health.Check{
//		Name:    "queue",
//		Checker: health.CheckerFunc(pingQueue), // a func(context.Context) error
//		Grace:   30 * time.Second,              // a shorter outage never makes us unready
//	})
//	if err != nil {
//		return err
//	}
//	reg.Start()
//	defer reg.Close()
//	reg.Mount(mux) // /readyz, /livez and /startupz
//
// Nothing runs before Start, and nothing outlives Close but a call that is stuck
// in your own code.
//
// # Checkers
//
// A [Checker] returns nil for a pass, and an error for a failure, which its
// check's Grace tolerates for a while. It can say more by marking the error:
//
//	return health.Degraded(err) // it works, with a warning
//	return health.Excused(err)  // it does not, but that must not take us out
//	return health.NoGrace(err)  // waiting cannot help
//
// [WithReason] adds a few words that anyone may see, and [RetryAfter] spares a
// dependency that asking again would harm.
//
// Two checkers are set by the application. A [Gate] says "the cache is loaded",
// and a [Heartbeat] "the loop is making progress":
//
//	loop := health.NewHeartbeat(time.Minute)
//	err = reg.Register(health.Check{Name: "loop", Checker: loop, Probes: health.Liveness})
//	loop.Beat() // on each turn of the loop
//
// Packages such as kvstore, sqlprobe and httpprobe have checkers for common
// dependencies, and package witness keeps a shared outage from taking out a whole
// fleet.
//
// # Answers
//
// [Registry.IsReady], [Registry.Err] and [Registry.Report] give the verdict in Go,
// [Registry.Watch] follows it, and [Registry.History] says what happened. A
// [Group] is readiness for some of the checks.
//
// # Design
//
// A probe never runs a check. Results flow one way, into verdicts that are
// computed when something changes, and a probe only reads a verdict. So a hung
// dependency cannot hang a probe, and a flood of probes cannot reach the
// dependency.
//
// The three probes err in different directions. Readiness needs evidence of
// health: a check that has never passed holds it back. Liveness needs evidence
// of failure, because its penalty is a restart. Startup, once passed, stays so.
//
// Error text often holds addresses or passwords, so it goes to the log, and
// leaves over HTTP only where [Config.ShowErrors] allows.
//
// # Variables
//
// HEALTH_<NAME>_MODE, _GRACE, _INTERVAL, _TIMEOUT, _RETRY_INTERVAL and
// _SUCCESS_THRESHOLD override the fields of the check called NAME, written in
// upper case with '_' for '-' and '.'. A value that cannot be read is an error
// from [Registry.Register]. A check with a Flag is only observed until that
// variable is on.
//
// They come from the environment, and [Registry.Override] changes them while the
// registry runs:
//
//	err = reg.Override(map[string]string{"HEALTH_QUEUE_MODE": "observe"})
//
// # Testing
//
// There is no clock to inject: run the registry inside [testing/synctest].
// Package healthtest has the fakes.
package health
