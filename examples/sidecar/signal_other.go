//go:build !unix

package main

import "errors"

var errNoFreeze = errors.New("freezing a process takes SIGSTOP, which this system lacks")

func (*child) freeze() error { return errNoFreeze }
func (*child) thaw() error   { return errNoFreeze }
