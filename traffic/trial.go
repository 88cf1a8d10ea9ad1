package traffic

import (
	"fmt"
	"slices"
	"time"

	"github.com/health/health/internal/compare"
	"github.com/health/health/witness"
)

// This file is the machine by which a new version proves itself. It does no I/O and reads no clock.
//
//	              +-- no other version is ready --> unopposed -- a minute passes --+
//	              |                                     | one is                    v
//	 start --> pending -- it gets the turn ------->  onTrial -- it is no worse --> proven
//	              |                                   |   ^
//	              |                     it is worse   v   | one replica tries again
//	              +-- another is found bad ------->    held

// A phase is where a replica's version stands, as that replica sees it.
type phase uint8

const (
	pending phase = iota
	onTrial
	held
	unopposed
	proven
)

const (
	// A trial passes after shortestTrial if it has had trialRequests, and they cover most of the old
	// version's work. With fewer it passes after quietTrial, and without a verdict after longestTrial.
	shortestTrial = 10 * time.Second
	trialRequests = 100
	quietTrial    = time.Minute
	longestTrial  = 3 * time.Minute

	// busyFleet is how many requests a second make it worth waiting for some.
	busyFleet = 1.0

	// A replica on trial that gets too few clients asks for some after firstInvitation, and again
	// every invitationGap, since a few clients may all land elsewhere.
	firstInvitation = 3 * time.Second
	invitationGap   = 20 * time.Second
	maxInvitations  = 3

	// absenceLimit is how long the old version must be unready for a pending replica to serve, and
	// silenceLimit how long it must be gone for a bad one to.
	absenceLimit = 10 * time.Second
	silenceLimit = time.Minute

	// unlistedLimit is how long a replica waits for peers that refuse it, as they do until they have looked it up.
	unlistedLimit = 45 * time.Second

	// unopposedLimit is how long a version must have been the only one to count as proven.
	unopposedLimit = time.Minute

	// pardonLimit is the same for one that was found bad, as after a person has overruled the verdict.
	pardonLimit = 10 * time.Minute
)

// retryPause returns how long a bad version is held before one replica tries again. Each try looks like
// progress to Kubernetes, so from the second on the pause is longer than a Deployment's usual deadline.
func retryPause(convictions int) time.Duration {
	switch convictions {
	case 0, 1:
		return 2 * time.Minute
	case 2:
		return 15 * time.Minute
	default:
		return 30 * time.Minute
	}
}

// A trial is the phase, with what decides the next one.
type trial struct {
	self    witness.Asker
	phase   phase
	entered time.Time
	born    time.Time
	claim   claim
	inquiry inquiry

	// why explains the phase to a person.
	why string

	// bad says why the version was found bad, and badRoute on which route. Only a pass clears them.
	bad, badRoute string
	convictions   int

	// These are when another version was last seen ready, and last answered at all. They may be zero.
	sawReady, sawAnswer time.Time

	invitations  int
	wantsClients bool

	// warning says why the version has passed without a verdict, if it has.
	warning string
}

func (t *trial) enter(next phase, now time.Time) {
	t.phase, t.entered = next, now
	t.invitations, t.wantsClients = 0, false
	t.inquiry.close()
}

// span returns how far back the old replicas should report.
func (t *trial) span(now time.Time) time.Duration {
	switch {
	case t.phase != onTrial:
		return usualAfter
	case t.inquiry.isOpen():
		return now.Sub(t.inquiry.since)
	default:
		return max(now.Sub(t.entered), firstInvitation)
	}
}

// An oldReplica is a peer of another version.
type oldReplica struct {
	peer
	rollout *rolloutReport
}

// A survey is what one round shows of the other versions.
type survey struct {
	old         []oldReplica // These are ready, and judge us. The one with the lowest id comes first.
	othersAlive bool         // A replica of another version has answered, ready or not.
	proven      bool         // Somebody knows that our version has proved itself.
	refused     bool         // Some peers do not know us for one yet.
	large       bool         // Not every replica could be asked.
	unsure      bool         // Some peers are silent, or the list of them could not be had.

	// bad and badRoute are the verdict on our version, if a replica of another one knows of any.
	bad, badRoute string

	// canServe says that nothing but the rollout holds this replica back, and works that all its checks work.
	canServe, works bool

	// overruled says that a person has let this replica serve whatever the verdict, and that the
	// other versions may have gone because of that.
	overruled bool
}

// hear moves the machine by one round.
func (t *trial) hear(s survey, h *history, now time.Time) {
	if s.othersAlive {
		t.sawAnswer = now
	}
	if len(s.old) > 0 {
		t.sawReady = now
	}
	switch {
	case s.bad != "" && t.bad == "":
		t.bad, t.badRoute = s.bad, s.badRoute
		t.hold(now)
	case s.proven && s.bad == "": // A sibling that never heard the verdict may take itself for proven.
		t.pass("", now)
	case len(s.old) == 0:
		t.withoutOldReplicas(s, now)
	case t.bad != "" && t.phase == unopposed:
		t.enter(held, now)
	case t.phase == pending:
		t.awaitTurn(s, now)
	case t.phase == held:
		t.awaitRetry(s, now)
	case t.phase == unopposed:
		t.beginTrial(s, now)
	default:
		t.judge(s, h, now)
	}
}

func (t *trial) beginTrial(s survey, now time.Time) {
	t.why = t.comparedWith(s)
	t.enter(onTrial, now)
}

func (t *trial) comparedWith(s survey) string {
	return fmt.Sprintf("version %s is being compared with version %s", printable(t.self.Version), printable(s.old[0].Version))
}

func (t *trial) pass(warning string, now time.Time) {
	t.bad, t.warning = "", warning
	t.enter(proven, now)
}

func (t *trial) hold(now time.Time) {
	t.convictions++
	t.enter(held, now)
}

// withoutOldReplicas lets a version serve that has nobody to wait for.
func (t *trial) withoutOldReplicas(s survey, now time.Time) {
	switch {
	case t.bad != "" && s.overruled:
		// If the verdict outlived the old replicas, enforcing the check again would take the whole fleet out.
		t.pass("it was held, but the check was not enforced, and no other version is ready now", now)
	case t.phase == pending && s.overruled:
		t.enter(unopposed, now) // It has been serving already, so waiting would only take it out.
	case t.bad != "" && t.phase != unopposed:
		if now.Sub(t.sawAnswer) >= silenceLimit {
			t.enter(unopposed, now)
		} else if t.phase == onTrial {
			t.enter(held, now)
		}
	case t.phase == pending && s.refused && now.Sub(t.born) < unlistedLimit:
		t.why = "its peers do not know it yet"
	case t.phase == pending && s.unsure && now.Sub(t.born) < absenceLimit:
		t.why = "some of its peers have not answered yet"
	case t.phase != unopposed:
		if now.Sub(t.sawReady) >= absenceLimit {
			t.enter(unopposed, now)
		}
	case t.bad == "" && now.Sub(t.entered) >= unopposedLimit:
		t.pass("", now)
	case now.Sub(t.entered) >= pardonLimit:
		t.pass("it was found bad, but no other version is left", now)
	}
}

// isNamed reports whether the old replica with the lowest id has this one among the first in its queue.
func (t *trial) isNamed(s survey, places int) bool {
	queue := s.old[0].rollout.Queue
	return slices.Contains(queue[:min(len(queue), places)], t.self.ID)
}

// awaitTurn takes two rounds to take the turn. The second tells every old replica, since the one
// that has named us may be the next to be deleted.
func (t *trial) awaitTurn(s survey, now time.Time) {
	places := max(len(s.old)/10, 1)
	if s.large {
		places = 1 // The new replicas ask different samples, and so get turns from several old ones.
	}
	t.why = fmt.Sprintf("version %s is compared with version %s on a few replicas first, and this one waits",
		printable(t.self.Version), printable(s.old[0].Version))
	switch {
	case !s.canServe:
		t.claim = noClaim
		t.why = "it asks for its turn once its other checks pass"
	case s.works && needRelief(s.old):
		t.beginTrial(s, now)
	case !t.isNamed(s, places):
		t.claim = wantsTurn
	case t.claim < takesTurn:
		t.claim = takesTurn
	default:
		t.claim = hasTurn
		t.beginTrial(s, now)
	}
}

// needRelief reports whether most old replicas are overloaded, or fail most of their requests.
// Then more replicas, or a fix, must not wait.
func needRelief(old []oldReplica) bool {
	inTrouble := 0
	for _, o := range old {
		total := o.report.Total()
		if o.rollout.Overloaded || total.Count() >= someRequests && total.Failed*2 >= total.Count() {
			inTrouble++
		}
	}
	return inTrouble*2 > len(old)
}

// awaitRetry lets only the first in the queue try again. If two were ready for a moment, Kubernetes
// would delete another old pod.
func (t *trial) awaitRetry(s survey, now time.Time) {
	isFirst := t.isNamed(s, 1)
	switch {
	case !s.canServe && t.claim < hasTurn:
		t.claim = noClaim
	case !isFirst:
		t.claim = wantsTurn
	case t.claim < hasTurn: // The one before us has gone. Its pause begins anew.
		t.claim, t.entered = hasTurn, now
	case s.canServe && now.Sub(t.entered) >= retryPause(t.convictions) && !needRelief(s.old):
		t.beginTrial(s, now)
	}
}

// judge compares this replica with the old ones.
func (t *trial) judge(s survey, h *history, now time.Time) {
	old := asOnePeer(s.old)
	theirs := old.report.Summary
	them := "version " + printable(s.old[0].Version)
	t.why = t.comparedWith(s)
	if theirs.Count() >= compare.Enough {
		t.inquiry.reference = theirs
	}
	t.askForClientsIfNeeded(h, theirs, len(s.old), now)

	found := tooLittle
	if t.inquiry.isRipe(h) {
		found = t.accuse(old, them, h, now)
	}
	if t.phase == held {
		return
	}

	mine := h.summary(h.since(t.entered))
	result := compare.Compare(mine, theirs, t.inquiry.rules)
	isSuspect := t.inquiry.isOpen() && (found == tooLittle || found == cold || found == ours)
	isAlike := !isSuspect && result.Verdict == compare.Alike && result.Coverage >= 0.8
	isClearlyFine := isAlike && result.Requests >= trialRequests && result.Excess < compare.Noticeable/2 && found != everyones
	lasted := now.Sub(t.entered)

	switch {
	case t.bad != "":
		// Time proves nothing for a version that has been found bad, and nor do other routes.
		if isClearlyFine && lasted >= shortestTrial && hasServed(mine, t.badRoute) {
			t.pass("", now)
		} else if lasted >= quietTrial && !isSuspect || lasted >= longestTrial {
			t.hold(now)
		}
	case lasted >= shortestTrial && isClearlyFine:
		t.pass("", now)
	case lasted >= quietTrial && (isAlike || !isSuspect && !t.isBusy(theirs, now)):
		t.pass("", now)
	case lasted >= longestTrial && !t.inquiry.isAccused():
		t.pass(fmt.Sprintf("%d requests in %v gave no verdict", result.Requests, longestTrial), now)
	}
}

// accuse takes a suspicion one step further, and holds the version at its end.
func (t *trial) accuse(old peer, them string, h *history, now time.Time) finding {
	q := &t.inquiry
	found, _ := q.weigh(h, []peer{old}, them)
	switch {
	case q.isAccused() && q.outlasts(found, h):
	case found != ours:
		q.accusedAt = time.Time{}
	case !q.isAccused():
		q.accuse(h)
	default:
		t.bad, t.badRoute = q.why, q.found.Route
		t.hold(now)
	}
	return found
}

func (t *trial) isBusy(theirs compare.Summary, now time.Time) bool {
	return float64(theirs.Count()) >= busyFleet*min(t.span(now), historySpan).Seconds()
}

// askForClientsIfNeeded notes that the old replicas should send some clients away. One client is not
// enough to go by, if they have more.
func (t *trial) askForClientsIfNeeded(h *history, theirs compare.Summary, replicas int, now time.Time) {
	lasted := now.Sub(t.entered)
	isDue := t.invitations < maxInvitations && lasted >= firstInvitation+time.Duration(t.invitations)*invitationGap
	if !isDue || !t.isBusy(theirs, now) {
		return
	}
	windows := h.since(t.entered)
	getsNextToNothing := marksIn(windows).requests*int64(replicas)*4 < theirs.Count()
	lacksRoutes := compare.Compare(h.summary(windows), theirs, t.inquiry.rules).Coverage < 0.8
	seesTooLittle := lasted >= firstInvitation+invitationGap && (lacksRoutes || len(clientsIn(windows)) < 2)

	// A replica that is under no suspicion could pass by now, so it does not wait for chance to bring the other routes.
	waitsForRoutes := lacksRoutes && lasted >= shortestTrial && !t.inquiry.isOpen()
	t.wantsClients = getsNextToNothing || seesTooLittle || waitsForRoutes
}

// asOnePeer pools the old replicas, since it is their version that we are compared with.
func asOnePeer(old []oldReplica) peer {
	all := new(report)
	var summaries []compare.Summary
	strained := 0
	for _, o := range old {
		summaries = append(summaries, o.report.Summary)
		all.Age = max(all.Age, o.report.Age)
		all.Clients = max(all.Clients, o.report.Clients)
		if o.report.Strained {
			strained++
		}
	}
	all.Summary = compare.Merge(summaries...)
	all.Strained = strained*2 > len(old)
	return peer{Peer: witness.Peer{Ready: true}, report: all}
}

// hasServed reports whether enough requests have come on a route. Any will do if it has no name.
func hasServed(s compare.Summary, route string) bool {
	return route == "" || s.CountOn(route) >= compare.Enough
}
