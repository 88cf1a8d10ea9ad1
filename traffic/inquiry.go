package traffic

import (
	"fmt"
	"slices"
	"time"

	"github.com/health/health/internal/compare"
)

// This file finds out whether a trouble is this replica's own. It does no I/O and reads no clock.
//
// The replica is at fault only if its requests suffer while those of the others do not, twice in a
// row. A trouble that all share does not look like that, however it begins or ends.

const (
	// A trouble must have lasted this long before the peers are asked. Slowness needs longer, since a
	// pause of the collector or a burst of requests looks the same for a few seconds.
	shortestFailure  = 2 * time.Second
	shortestSlowness = 6 * time.Second

	// accusationLife is how long an accusation may wait for its confirmation.
	accusationLife = 3 * time.Minute

	// someRequests is the fewest that say anything of a client or a peer.
	someRequests = 10

	// sharedLately is for how long a shared trouble excuses ours, since it does not end everywhere at once.
	sharedLately = 30 * time.Second

	// A shared trouble is over here once our requests have gone well for recoveryTime.
	recoveryTime = 5 * time.Second

	// A new replica may be slow for coldTime, or until it has served coldRequests. After that it
	// may be for as long as it improves, up to longestWarmUp.
	coldTime      = 150 * time.Second
	coldRequests  = 5000
	longestWarmUp = 10 * time.Minute
)

// An inquiry follows one suspicion. The zero value has none.
type inquiry struct {
	rules compare.Rules

	// reference is what the peers' requests looked like lately. It can only raise a suspicion.
	reference compare.Summary

	// since is when the trouble is sure to have begun. It is zero while there is no suspicion.
	since time.Time

	// accusedAt is when the peers were found to do better. It is zero until then.
	accusedAt time.Time

	// These are the grounds of the accusation.
	found  compare.Result
	why    string
	hangs  bool
	share  float64 // We answer this many times as many requests as a peer that does better.
	ours   compare.Summary
	theirs compare.Summary

	// shared holds what the peers' requests looked like when they lately had our trouble too.
	shared []datedSummary
}

type datedSummary struct {
	compare.Summary
	at time.Time
}

func (q *inquiry) isOpen() bool { return !q.since.IsZero() }

func (q *inquiry) close() { q.since, q.accusedAt = time.Time{}, time.Time{} }

// troubledShare returns the share of some windows' requests that seem to be in trouble, and their number.
func (q *inquiry) troubledShare(h *history, windows []window) (share float64, requests int64) {
	m := marksIn(windows)
	if !q.rules.Refusals {
		m.requests -= m.refused
		m.refused = 0
	}
	all := float64(max(m.requests, 1))
	if float64(m.lost+m.longish+m.refused) < compare.Noticeable*all || m.longish+m.refused == 0 {
		return float64(m.lost) / all, m.requests
	}
	summary := h.summary(windows)
	share = float64(m.lost) / all
	if len(q.reference.Routes) == 0 {
		share += float64(summary.Total().Waiting) / all
	}
	return max(share, compare.Compare(summary, q.reference, q.rules).Excess), m.requests
}

// update opens or closes the inquiry by the replica's own requests. It is called after each sample.
func (q *inquiry) update(h *history) {
	latest := h.latest(compare.Enough)
	if len(latest) == 0 {
		q.close()
		return
	}
	newest := latest[len(latest)-1].to
	if q.sharedTroubleIsOver(h) {
		q.shared = nil // Whatever goes wrong next is a new trouble, which the old one must not excuse.
		q.close()
		return
	}
	if !q.isOpen() {
		if share, _ := q.troubledShare(h, latest); share >= compare.Noticeable {
			q.since = newest
		}
		return
	}

	share, requests := q.troubledShare(h, h.since(q.since))
	shareNow, _ := q.troubledShare(h, latest)
	switch {
	case requests < compare.Enough:
	case share < compare.Noticeable*3/4 && shareNow < compare.Noticeable:
		q.close()
	case shareNow >= 0.6 && shareNow >= 2.5*share && !q.isAccused():
		q.since = newest // A graver trouble has begun, which the lesser one would water down.
	case marksIn(h.since(h.sampled.Add(-recentSpan))).requests >= historyRequests && h.sampled.Sub(q.since) > recentSpan:
		q.since = h.sampled.Add(-recentSpan)
	}
}

// sharedTroubleIsOver reports whether a trouble that the peers had too has ended here.
func (q *inquiry) sharedTroubleIsOver(h *history) bool {
	if len(q.shared) == 0 {
		return false
	}
	share, requests := q.troubledShare(h, h.since(h.sampled.Add(-recoveryTime)))
	return requests >= compare.Enough && share < compare.Noticeable/8
}

// isRipe reports whether the suspicion has lasted long enough, and covers enough requests, to ask the peers.
func (q *inquiry) isRipe(h *history) bool {
	shortest := shortestFailure
	if q.isAccused() {
		shortest = sampleEvery
	}
	if !q.isOpen() || h.sampled.Sub(q.since) < shortest {
		return false
	}
	_, requests := q.troubledShare(h, h.since(q.since))
	return requests >= compare.Enough
}

// A finding is what the peers' answers make of a suspicion.
type finding uint8

const (
	// tooLittle means that the peers have served too little of the same work, or not for long enough.
	tooLittle finding = iota

	// notOurs means that the work which we share with them is no worse here. The trouble is on
	// other routes, or is one client's.
	notOurs

	// everyones means that they have the trouble too, or had it a moment ago.
	everyones

	// cold means that we are slower than they are, and need requests to get quicker.
	cold

	// crowded means that we have more clients than they do, and that moving some may be the cure.
	crowded

	// ours means that they clearly do the same work better.
	ours
)

// A vote is what one peer's answer says of our trouble.
type vote uint8

const (
	cannotTell vote = iota
	doesBetter
	doesAlike
	suffersToo
)

// voteOf compares our requests with one peer's.
func (q *inquiry) voteOf(p peer, mine compare.Summary) vote {
	if p.report == nil {
		total := mine.Total()
		mostAreLost := total.Unserved()*2 >= total.Count()
		switch {
		case p.Evidence.Fails:
			return suffersToo
		case mostAreLost && p.Evidence.Since.After(q.since):
			return doesBetter
		default:
			return cannotTell
		}
	}

	result := compare.Compare(mine, p.report.Summary, q.rules)
	theirs := p.report.Total()
	theirLoss := theirs.Failed + theirs.GaveUp
	theyLose := theirLoss >= 5 && theirLoss*12 >= theirs.Count() // Fewer may be bad luck.
	switch {
	case p.report.Strained && (result.Kind == compare.ByTime || result.Verdict == compare.Alike):
		return suffersToo
	case result.Verdict == compare.Worse:
		return doesBetter
	case result.Verdict == compare.Alike && theyLose:
		return suffersToo
	case result.Verdict == compare.Alike:
		return doesAlike
	default:
		return cannotTell
	}
}

// weigh says whose the trouble is, and why. them is what the peers are called.
func (q *inquiry) weigh(h *history, peers []peer, them string) (finding, string) {
	windows := h.since(q.since)
	mine := h.summary(windows)
	var byVote [suffersToo + 1][]peer
	for _, p := range peers {
		if p.serves() {
			v := q.voteOf(p, mine)
			byVote[v] = append(byVote[v], p)
		}
	}
	better, alike, suffering := len(byVote[doesBetter]), len(byVote[doesAlike]), len(byVote[suffersToo])
	votes := fmt.Sprintf("of %d peers, %d clearly do better and %d have the same trouble", len(peers), better, suffering)

	switch {
	case suffering > better && 3*suffering >= alike+len(byVote[cannotTell]):
		q.noteShared(pooled(byVote[suffersToo]), h.sampled)
		return everyones, votes
	case alike > better:
		return notOurs, votes
	case better == 0 || better < 2*(alike+suffering) || 3*better < len(byVote[cannotTell]):
		return tooLittle, votes
	}

	theirs := pooled(byVote[doesBetter])
	found := compare.Compare(mine, theirs, q.rules)
	why := found.Describe(them)
	if found.Route == "" { // They have given only their Evidence.
		total := mine.Total()
		found.Excess = float64(total.Unserved()) / float64(total.Count())
		found.Lost = found.Excess
		why = fmt.Sprintf("%s: %d of this replica's %d requests failed or got no answer", votes,
			total.Unserved(), total.Count())
	}
	byTime := found.Kind == compare.ByTime
	switch {
	case byTime && !q.isAccused() && h.sampled.Sub(q.since) < shortestSlowness:
		return tooLittle, why
	case q.wasSharedLately(mine, h.sampled):
		return everyones, votes + ", but they had it a moment ago"
	case q.isOneClients(h, windows, theirs, found, byVote[doesBetter]):
		return notOurs, "only one client's requests suffer: " + why
	case byTime && isCold(h, mine, byVote[doesBetter]):
		return cold, why
	}
	q.found, q.why, q.ours, q.theirs = found, why, mine, theirs
	q.hangs = mine.Total().Waiting*8 >= mine.Count()
	q.share = shareOfWork(found, byVote[doesBetter])
	return ours, why
}

func (q *inquiry) noteShared(theirs compare.Summary, now time.Time) {
	q.shared = slices.DeleteFunc(q.shared, func(s datedSummary) bool { return now.Sub(s.at) >= sharedLately })
	if n := len(q.shared); n == 0 || now.Sub(q.shared[n-1].at) >= 3*time.Second {
		q.shared = append(q.shared, datedSummary{theirs, now})
	}
}

// wasSharedLately reports whether our requests are no worse than the peers' were a moment ago.
func (q *inquiry) wasSharedLately(mine compare.Summary, now time.Time) bool {
	return slices.ContainsFunc(q.shared, func(s datedSummary) bool {
		if now.Sub(s.at) >= sharedLately {
			return false
		}
		// Peers that gave only their Evidence have left no routes to compare.
		return len(s.Routes) == 0 || compare.Compare(mine, s.Summary, q.rules).Verdict == compare.Alike
	})
}

// isOneClients reports whether the trouble is gone without one client's requests. If there is hardly
// any other client, as behind a proxy, the routes alone decide.
func (q *inquiry) isOneClients(h *history, windows []window, theirs compare.Summary, found compare.Result, peers []peer) bool {
	clients := clientsIn(windows)
	if len(clients) == 0 {
		return false
	}
	rest := h.summarize(windows, func(t *tally) bool { return t.client != clients[0] })
	without := compare.Compare(rest, theirs, q.rules)
	if without.Requests >= someRequests {
		if len(theirs.Routes) == 0 {
			total := rest.Total()
			return float64(total.Unserved()) < compare.Noticeable*float64(total.Count())
		}
		return without.Excess < compare.Noticeable
	}
	// A client with a wrong password is refused wherever it goes.
	othersExist := slices.ContainsFunc(peers, func(p peer) bool { return p.report != nil && p.report.Clients > 1 })
	return found.Kind == compare.ByRefusals && othersExist
}

// isCold reports whether a slow replica is still warming up.
func isCold(h *history, mine compare.Summary, peers []peer) bool {
	if h.age() >= longestWarmUp {
		return false
	}
	past := compare.Compare(mine, h.usual, compare.BetweenReplicas())
	if wasQuicker := past.Verdict == compare.Worse && past.Kind == compare.ByTime; wasQuicker {
		return false
	}
	// Peers that began with us were just as cold, and are quick.
	const headStart = 8 * time.Second
	peersAreOlder := slices.ContainsFunc(peers, func(p peer) bool { return p.report != nil && p.report.Age > h.age()+headStart })
	isNew := h.age() < coldTime && (h.served < coldRequests || h.age() < recentSpan)
	return isNew && peersAreOlder || h.trend.isImproving()
}

// accuse notes that the peers have been found to do better. The same must now be found again, on
// fresh requests alone. A long span can mislead if the replicas were busy at different times in it.
func (q *inquiry) accuse(h *history) { q.since, q.accusedAt = h.sampled, h.sampled }

func (q *inquiry) isAccused() bool { return !q.accusedAt.IsZero() }

// isOnlySlow reports whether the replica was found to answer late, but to lose few requests or none.
func (q *inquiry) isOnlySlow() bool {
	return q.found.Kind == compare.ByTime && q.found.Lost < compare.Noticeable && !q.hangs
}

// outlasts reports whether an accusation still stands after a finding that is not ours.
func (q *inquiry) outlasts(found finding, h *history) bool {
	return found == tooLittle && h.sampled.Sub(q.accusedAt) < accusationLife
}
