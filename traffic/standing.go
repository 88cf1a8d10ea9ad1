package traffic

import (
	"fmt"
	"time"

	"github.com/health/health"
	"github.com/health/health/internal/compare"
	"github.com/health/health/witness"
)

// This file is the machine by which a replica leaves and returns. It does no I/O and reads no clock.
//
//	serving --its requests suffer--> suspected --the peers do better--> accused
//	   ^                                 |                                 |
//	   +------------ they stop ----------+---------------------------------+
//	   |                                                                   | they go on suffering,
//	   +--- the rest is over, or does more harm than good --- resting <----+ and the budget has room

// A state is where the machine stands.
type state uint8

const (
	serving state = iota
	suspected
	accused
	resting
)

const (
	// A rest doubles from firstRest to longestRest, and starts afresh after as long without one.
	firstRest   = 30 * time.Second
	longestRest = 5 * time.Minute

	// unconfirmedRestLimit ends a rest early when no peer has confirmed for this long that it can
	// take our traffic.
	unconfirmedRestLimit = 12 * time.Second

	// The peers are asked every second for this long after a change, and after that only every slowPace.
	watchfulTime = 20 * time.Second
	slowPace     = 4 * time.Second
)

// A standing is the state, with what decides the next one.
type standing struct {
	state   state
	entered time.Time
	inquiry inquiry
	askedAt time.Time

	// verdict is what the peers' last answers made of a suspicion. It is nil before the first.
	verdict error

	// hasClients is false for work other than requests, which cannot be told to go elsewhere.
	hasClients bool

	sharing  sharing
	rest     rest
	reprieve reprieve
}

// A rest is a time out of service.
type rest struct {
	length    time.Duration // It is that of the latest rest, and zero once that is forgiven.
	began     time.Time
	until     time.Time
	confirmed time.Time // This is when the peers last could take our traffic.

	presence presence

	// lacking names the checks that were down when it began.
	lacking []string
}

func (s *standing) enter(next state, now time.Time) {
	s.state, s.entered = next, now
	if next == serving {
		s.verdict, s.sharing = nil, sharing{}
		s.inquiry.close()
	}
	if next == suspected {
		s.inquiry.accusedAt = time.Time{}
	}
}

// claimsPlace reports whether the replica counts against the fleet's budget.
func (s *standing) claimsPlace() bool { return s.state == accused || s.state == resting }

// observe moves the machine by the replica's own requests. It is called after each sample.
func (s *standing) observe(h *history) {
	if s.state == resting {
		return // What still reaches a replica that is out is not its usual traffic.
	}
	now := h.sampled
	s.inquiry.update(h)
	switch {
	case !s.inquiry.isOpen() && s.state != serving:
		s.enter(serving, now)
	case s.inquiry.isOpen() && s.state == serving:
		s.enter(suspected, now)
	case s.state == accused && now.Sub(s.entered) >= accusationLife:
		s.enter(suspected, now)
	}
	// A replica that gets no requests after a rest has shown nothing.
	hasServedWell := s.state == serving && marksIn(h.since(s.rest.until)).requests >= compare.Enough
	if hasServedWell && now.Sub(s.rest.until) > longestRest {
		s.rest.length = 0
	}
}

// nextQuestion returns what the peers should be asked now, and how many of them. The reach is zero if none.
func (s *standing) nextQuestion(h *history, now time.Time) (witness.Reach, time.Duration) {
	isDue := now.Sub(s.askedAt) >= slowPace || now.Sub(s.entered) < watchfulTime || now.Sub(s.inquiry.since) < watchfulTime
	switch {
	case s.state == suspected && isDue && s.inquiry.isRipe(h):
		return witness.FewPeers, now.Sub(s.inquiry.since)
	case s.state == accused && isDue && s.inquiry.isRipe(h):
		return witness.AllPeers, now.Sub(s.inquiry.since)
	case s.state == resting && isDue:
		return witness.AllPeers, min(now.Sub(s.rest.began), costSpan)
	default:
		return 0, 0
	}
}

// hear moves the machine by the peers' answers. grace is that of the check, and lacking names the other checks that are down.
func (s *standing) hear(h *history, round *witness.Round, grace time.Duration, lacking []string, now time.Time) {
	s.askedAt = now
	peers := peersOf(round)
	if s.state == resting {
		s.reviewRest(round, peers, now)
		return
	}
	if s.state == serving {
		return // The trouble has ended while they were asked.
	}

	found, why := s.inquiry.weigh(h, peers, "the peers")
	mayBeCrowded := s.hasClients && len(lacking) == 0 // A lost dependency explains more.
	switch {
	case found == ours && mayBeCrowded && s.seemsCrowded(peers, now) && s.sharing.keepsReplicaIn(peers, now):
		found = crowded
	case found == everyones || found == notOurs:
		s.sharing = sharing{} // If the clients pile up here again, that is a new trouble.
	}
	s.verdict = excuseFor(found, why)
	mayLeave := found == ours
	if mayLeave {
		if needed := s.whyStillNeeded(round, peers, now); needed != nil {
			mayLeave = false
			s.verdict = fmt.Errorf("%w: %s", needed, why)
		}
	}
	switch {
	case s.state == accused && s.inquiry.outlasts(found, h):
	case !mayLeave && s.state == accused:
		s.enter(suspected, now)
	case mayLeave && s.state == suspected:
		s.enter(accused, now)
		s.inquiry.accuse(h)
	case mayLeave && round.Complete:
		s.beginRest(peers, grace, lacking, now)
	}
}

// whyStillNeeded returns why a replica that is at fault must stay all the same, or nil.
func (s *standing) whyStillNeeded(round *witness.Round, peers []peer, now time.Time) error {
	if s.isReprieved(peers, now) {
		return fmt.Errorf("%w, as its last absence showed", witness.ErrStillNeeded)
	}
	if s.inquiry.isOnlySlow() && somePeerFoundFleetFull(peers) {
		return fmt.Errorf("%w, as a peer's absence showed", witness.ErrStillNeeded)
	}
	if round.Complete {
		return round.MayLeave(s.state == accused)
	}
	return nil // The round that confirms the accusation asks them all.
}

// excuseFor returns why a replica stays, for all that its requests suffer. It is nil if the replica's own
// condition says all there is to say.
func excuseFor(found finding, why string) error {
	switch found {
	case everyones:
		return fmt.Errorf("%w: %s", witness.ErrSharedOutage, why)
	case cold:
		return health.WithReason(fmt.Errorf("staying, since it is new and needs requests: %s", why), reasonWarming)
	case crowded:
		return health.WithReason(fmt.Errorf("staying, and having the clients reconnect, since it has too many: %s", why), reasonCrowded)
	case tooLittle:
		return health.WithReason(fmt.Errorf("no evidence yet of whose fault: %s", why), reasonNoEvidence)
	default:
		return nil
	}
}

func (s *standing) beginRest(peers []peer, grace time.Duration, lacking []string, now time.Time) {
	length := min(max(2*s.rest.length, firstRest), longestRest)
	s.rest = rest{
		length:    length,
		began:     now,
		until:     now.Add(grace).Add(length),
		confirmed: now,
		presence:  presenceOf(&s.inquiry, peers),
		lacking:   lacking,
	}
	s.enter(resting, now)
}

// reviewRest ends a rest that the fleet cannot afford, or that helps nobody.
func (s *standing) reviewRest(round *witness.Round, peers []peer, now time.Time) {
	if round.Complete && round.MayLeave(true) != nil {
		s.endRest(now)
		return
	}
	if cause, isWorse := s.rest.presence.isOutweighed(peers); isWorse {
		s.reprieve.renew(cause, s.inquiry.found.Lost, now)
		s.endRest(now)
		return
	}
	var serve, fail int
	for _, p := range peers {
		if p.serves() {
			serve++
		}
		if p.serves() && p.report == nil && p.Evidence.Fails {
			fail++
		}
	}
	if fail*2 > serve {
		s.endRest(now)
		return
	}
	s.rest.confirmed = now
}

func (s *standing) endRest(now time.Time) {
	s.rest.until = now
	s.enter(serving, now)
}

// restIsOver reports whether a rest has run out of time or of evidence, or has lost its cause.
func (s *standing) restIsOver(now time.Time, cured bool) bool {
	return cured || !now.Before(s.rest.until) || now.Sub(s.rest.confirmed) >= unconfirmedRestLimit
}

// restErr is the failure of a replica that is resting.
func (s *standing) restErr() error {
	reason := reasonFailsHere
	if s.inquiry.found.Kind == compare.ByTime {
		reason = reasonSlowHere
	}
	return health.WithReason(fmt.Errorf("%w: %s; it tries again after %v", witness.ErrCutOff, s.inquiry.why, s.rest.length), reason)
}
