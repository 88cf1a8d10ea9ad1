package watchdog

import (
	"cmp"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// This file adds up the answers of the API server. It has no clock and no lock.

// knowledge holds for as long as the informer stands at one version.
type knowledge struct {
	version   string
	due       time.Time // It is when to ask next, and zero before the first question.
	askedAt   time.Time // It is when the last question ended.
	unsure    error     // It is why that question could not tell, or nil.
	currentAt time.Time // It is when the informer was last found to be current.
	listNext  bool      // The next question is a streamed list, which gives the server's version.

	behind   *finding // The informer lacks an event, or the server has forgotten its version.
	missed   string   // It describes that event, and is empty in the second case.
	obstacle *finding // The server answers our watches with an error.
	silent   *finding // Watches are accepted, and then bring nothing, not even their end.

	// listsNeeded is how many streamed lists must still succeed, to show that the informer could have listed.
	listsNeeded int
}

// A finding has lasted for as long as questions confirmed it. Those that could not tell
// neither erase it nor add to it: after an outage, an informer needs time to come back.
type finding struct {
	lasted time.Duration
	err    error
}

// confirmed returns the finding after one more question has shown it, gap after the last.
// If f is nil, the finding is new.
func (f *finding) confirmed(gap time.Duration, err error) *finding {
	if f == nil {
		return &finding{err: err}
	}
	return &finding{lasted: f.lasted + gap, err: err}
}

// An answer is what came of one question.
type answer struct {
	toList bool   // The question was a streamed list.
	missed string // It describes an event that the informer lacks, or is empty.
	err    error
}

// hasVersion reports whether the informer has a version from which a watch can begin.
func (k *knowledge) hasVersion() bool { return k.version != "" && k.version != "0" }

// note takes in an answer. pace is the time between questions.
func (k *knowledge) note(got answer, now time.Time, pace time.Duration) {
	gap := now.Sub(k.askedAt)
	if k.unsure != nil {
		gap = min(gap, pace)
	}
	k.askedAt = now
	k.due = now.Add(pace)
	k.unsure = nil
	k.listNext = false

	if errors.Is(got.err, errUnfinished) {
		k.silent = k.silent.confirmed(gap, got.err)
	} else if got.err == nil || isForgotten(got.err) {
		k.silent = nil
	}

	// An older server calls a streamed list invalid, which shows as well that it answers.
	wasServed := got.err == nil || apierrors.IsInvalid(got.err)
	switch {
	case got.toList && wasServed:
		if k.behind != nil {
			k.behind = k.behind.confirmed(gap, got.err)
			k.listsNeeded = max(k.listsNeeded-1, 0)
		}
	case got.missed != "" || isForgotten(got.err):
		k.behind = k.behind.confirmed(gap, got.err)
		k.missed = cmp.Or(k.missed, got.missed)
		k.obstacle = nil
		// An informer at a forgotten version has to list, so we find out whether it could.
		k.listNext = got.missed == ""
	case got.err == nil:
		k.noteCurrent(now)
	case IsRefusal(got.err) || apierrors.IsInternalError(got.err):
		k.obstacle = k.obstacle.confirmed(gap, got.err)
	case got.toList && k.behind != nil:
		k.unsure = got.err
		k.listsNeeded = 2 // The informer's backoff fits between two lists.
	default:
		k.unsure = got.err
	}
}

// noteCurrent records that the server had nothing to send that the informer lacks.
func (k *knowledge) noteCurrent(now time.Time) {
	k.currentAt = now
	k.behind = nil
	k.missed = ""
	k.obstacle = nil
	k.listsNeeded = 0
	// A watch from a version in the server's future brings nothing either, so we ask for the server's.
	k.listNext = true
}
