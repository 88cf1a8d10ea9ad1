// Package kube ties a registry to the Kubernetes API, through client-go. It is a
// module of its own, so that other users of the library do not depend on Kubernetes.
//
// An operator can be alive and do nothing. [RunElection] runs client-go's election, and
// fails liveness as soon as the lease is lost. A [Cache] notices an informer whose watch has
// stalled, and a [Lease] that nobody leads. Package ctrlhealth does all of that for a
// controller-runtime manager.
//
// [Endpoints] follows a Service's EndpointSlices, for a
// router's backends and a witness's peers.
//
// Cache and Lease go by the probe that they are registered for. On Liveness they
// fail only for what a restart can cure, and report the rest, such as a missing
// permission, as a warning. On Readiness, and during startup, the rest fails too.
package kube
