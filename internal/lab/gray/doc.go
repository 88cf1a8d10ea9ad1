// Package gray measures how many requests the clients of a fleet lose while something goes wrong.
// docs/lost-requests.md describes the method.
//
// A [Cell] is one fleet, which meets one [Row]'s fault under one kind of [Client], and is protected
// as one [Column] says. It runs in a [World]: processes on loopback for the benchmark, whose command
// is internal/lab/rivals/lost, and a network in memory on fake time for this package's tests.
//
// To add a fault, add an entry to [Rows].
package gray
