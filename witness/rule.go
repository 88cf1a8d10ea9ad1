package witness

import (
	"fmt"
	"time"

	"github.com/health/health/internal/safetext"
)

// This file holds the rules by which a round's answers become a finding. Each is a pure function.

// ruleForVeteran is the manual's table. It is for a replica that has reached the dependency
// before. silenceExcuse says why the peers' silence would prove nothing, or is empty.
func ruleForVeteran(t tally, r round, cfg *Config, silenceExcuse string) finding {
	if t.passing+t.passedEarlier == 0 {
		t.unable += t.away // If no peer could take over, those that are away count as unable.
	}
	voters := t.passing + t.passedEarlier + t.against()
	areEnough := func(peers int) bool { return peers > 0 && atLeast(peers, cfg.MinPassing, voters+1) }
	mayPass := t.passing + t.passedEarlier

	switch {
	// The first few answers do not settle it, so more peers will be asked.
	case !r.complete && !t.areConclusive(cfg.MinPassing):
		return t.undecided()

	// At least half of the fleet is able, and has passed since we failed.
	case areEnough(t.passing):
		return finding{cutOff, t.votes(voters)}

	// All are silent.
	case t.allSilent() && silenceExcuse == "" && r.mayBeSlow:
		return finding{noEvidence, t.silence() + " so far, and may only be slow"}
	case t.allSilent() && silenceExcuse == "":
		return finding{isolated, t.silence()}
	case t.allSilent():
		return finding{noEvidence, t.silence() + ", " + silenceExcuse}

	// They have not looked yet.
	case areEnough(mayPass):
		return t.inconclusive()

	// Enough pass, but too few of them are able.
	case areEnough(mayPass + t.unable):
		return finding{stillNeeded, fmt.Sprintf("%d of %d peers are not ready, or fail another check", t.unable, voters)}

	// Too many fail as well.
	case t.against() > 0:
		return finding{shared, t.votes(voters)}

	// They refuse the connection, or have no result.
	default:
		return t.inconclusive()
	}
}

// silenceLead is how much sooner than a check we may notice one and the same cut.
const silenceLead = time.Minute

// whySilenceProvesNothing returns why silent peers are no sign that we are cut off, or else "".
func (o *outage) whySilenceProvesNothing(r round, cfg *Config) string {
	lead := o.began.Sub(r.contact.lostSince)
	switch {
	case cfg.StayWhenSilent:
		return "and StayWhenSilent is set"
	case !r.contact.met: // It may be nothing but a wrong network policy.
		return "and always were"
	case !o.sharedAt.IsZero():
		return "but the outage was shared"
	case r.oldList:
		return "but their list lacks this replica, so it is old"
	case !r.contact.lostSince.IsZero() && lead > silenceLead:
		return fmt.Sprintf("but were so for %v before our failure", lead.Round(time.Second))
	}
	return ""
}

// ruleForOldState is for a replica that has been cut off for long. Its state is old, so it
// stays out as long as others serve, even if they now fail too.
func ruleForOldState(before finding, t tally, r round, cfg *Config) finding {
	switch {
	case t.manyServe(cfg) && t.passing > 0:
		return finding{longCutOff, fmt.Sprintf("%d of %d peers pass", t.passing, t.passing+t.passedEarlier+t.against())}
	case t.manyServe(cfg):
		return finding{longCutOff, fmt.Sprintf("since before the others failed, and %d of %d peers serve", t.serving, t.answered)}
	case t.allSilent() && !r.oldList:
		return before
	case t.answered > 0 && r.complete:
		return finding{stillNeeded, fmt.Sprintf("only %d of %d peers serve", t.serving, t.answered)}
	default:
		return t.inconclusive()
	}
}

// ruleForNewcomer is for a replica that has never reached the dependency. It goes only by peers
// that have, since the others may have our own mistake.
func ruleForNewcomer(t tally, r round, cfg *Config) finding {
	votes := fmt.Sprintf("%d of the %d peers that have ever reached it pass", t.working, t.veterans())
	switch {
	case t.veterans() == 0:
		return t.inconclusive()
	case t.working == 0 && t.veteransOfOurVersion == 0:
		return finding{noEvidence, "no replica of this version has ever reached it"}
	case t.veteransDisagree() && !r.complete:
		return t.inconclusive()
	case t.working > 0 && atLeast(t.working, min(cfg.MinPassing, 0.5), t.veterans()):
		return finding{cutOff, votes}
	default:
		return finding{shared, votes}
	}
}

// ruleForRefusal is for a replica whose credentials are refused while its peers fail in some other
// way. Their outage cannot be the cause of that.
func ruleForRefusal(t tally, cfg *Config) finding {
	if t.serving == 0 || !atLeast(t.serving, cfg.MinPassing, t.answered+1) {
		return finding{stillNeeded, fmt.Sprintf("only %d of %d peers serve", t.serving, t.answered)}
	}
	return finding{cutOff, fmt.Sprintf("%d peers fail too, but only %d for their credentials", t.failing, t.refusedToo)}
}

func (t tally) votes(voters int) string {
	text := fmt.Sprintf("%d of %d peers pass", t.passing, voters)
	if t.unable > 0 {
		text += " and can take traffic"
	}
	return text
}

func (t tally) silence() string { return fmt.Sprintf("%d of %d peers are silent", t.silent, t.asked) }

func (t tally) undecided() finding {
	return finding{noEvidence, fmt.Sprintf("%d of the first %d peers pass, and more will be asked", t.passing, t.asked)}
}

func (t tally) inconclusive() finding {
	why := fmt.Sprintf("%d of %d peers answered, %d with a fresh result", t.answered, t.asked, t.passing)
	if t.answered == 0 && t.refusal != nil {
		why += " (" + safetext.Error(t.refusal, 80) + ")"
	}
	return finding{noEvidence, why}
}
