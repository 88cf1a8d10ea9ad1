package sqlprobe

import (
	"errors"
	"io"

	"github.com/health/health/checkkit"
)

// A finding is what we know after asking one of the pool's connections.
type finding struct {
	err     error // It is nil if it gave the right answer.
	engine  engine
	keep    bool // The pool's connections must never be closed.
	isNew   bool // The pool opened it for us, so asking it may have been a login.
	others  bool // The pool had connections that this call has not asked.
	dropped bool // The pool did not take it back.
	worked  bool // The last verdict was a pass.
	tainted bool // The last sweep met wrong connections, and may have missed some that were in use.
}

// A step is what to do about a finding.
type step int

const (
	pass           step = iota // The pool works.
	report                     // The error is the verdict.
	askNext                    // This connection is dead, which says nothing about the others.
	watchOthers                // This connection could not log in, but those that are open may work.
	compareWithNew             // If a new connection answers better, replace the wrong ones.
)

// decide chooses the next step.
func decide(f finding) step {
	if f.err == nil {
		if f.tainted {
			return compareWithNew
		}
		return pass
	}
	found := faultIn(f.err)
	switch {
	case errors.Is(f.err, checkkit.ErrNoAnswer):
		return report
	case found.isAnswer() && !f.keep:
		return compareWithNew
	case !f.others:
		return report
	case f.isNew && f.dropped && found.mayBeRefusal():
		return watchOthers
	case !f.isNew && f.isDead():
		return askNext
	}
	return report
}

// isDead reports whether the error says that the connection has ended.
func (f finding) isDead() bool {
	cause := faultIn(f.err).cause
	switch {
	case cause != unexplained:
		return cause == connectionLost
	case f.dropped, f.engine == server: // Such a driver gives a code with whatever the server has said.
		return true
	}
	// A server may also hang up on a login, so we believe this only after a pass.
	hungUp := errors.Is(f.err, io.EOF) || errors.Is(f.err, io.ErrUnexpectedEOF)
	return hungUp && f.worked
}
