// Package health answers readiness, liveness and startup probes from checks
// that run in the background.
//
// A [Registry] holds checks. Each [Check] wraps a [Checker] with a schedule, a
// grace window ("tolerate losing etcd for 30 seconds") and, if wanted, a
// feature flag. Register the checks, call [Registry.Start], mount the handlers,
// and call [Registry.Close] at the end. Nothing runs before Start, and nothing
// outlives Close but a call that is stuck in your own code.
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
// # Environment
//
// HEALTH_<NAME>_MODE, _GRACE, _INTERVAL, _TIMEOUT, _RETRY_INTERVAL and
// _SUCCESS_THRESHOLD override the fields of the check called NAME, written in
// upper case with '_' for '-' and '.'. A value that cannot be read is an error
// from [Registry.Register].
//
// # Testing
//
// There is no clock to inject: run the registry inside [testing/synctest].
// Package healthtest has the fakes.
package health
