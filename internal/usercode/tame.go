package usercode

import (
	"errors"
	"fmt"
)

// maxDepth is far beyond any error that was wrapped on purpose.
const maxDepth = 10_000

// Tame returns err if it is safe to unwrap, and otherwise an ordinary error that
// says why not: it wraps itself, or an Unwrap method panics, as that of a nil
// pointer may. The text of such an error is not safe to ask for either.
func Tame(err error) (tame error) {
	defer func() {
		if p := recover(); p != nil {
			tame = fmt.Errorf("an error of type %T is nil or broken: unwrapping it panics", err)
		}
	}()
	if !ends(err, 0) {
		return fmt.Errorf("an error of type %T wraps itself", err)
	}
	return err
}

func ends(err error, depth int) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if depth++; depth > maxDepth {
			return false
		}
		if branches, joined := Branches(err); joined {
			for _, branch := range branches {
				if !ends(branch, depth) {
					return false
				}
			}
			break
		}
	}
	return true
}

// Branches returns the errors that err itself joins, and whether it is of that kind.
func Branches(err error) ([]error, bool) {
	switch e := err.(type) { //nolint:errorlint // one level at a time, on purpose
	case interface{ WrappedErrors() []error }: // go-multierror
		return e.WrappedErrors(), true
	case interface{ Unwrap() []error }:
		return e.Unwrap(), true
	}
	return nil, false
}
