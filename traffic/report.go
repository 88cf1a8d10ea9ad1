package traffic

import (
	"encoding/json"
	"time"

	"github.com/health/health/internal/compare"
	"github.com/health/health/witness"
)

// This file is what replicas tell one another of their requests. Readers ignore unknown fields.

// A question asks for the outcomes of the last Span.
type question struct {
	Span time.Duration `json:"spanNanos"`
}

// A report answers it.
type report struct {
	compare.Summary

	Age      time.Duration `json:"ageNanos"`           // It has been serving for this long.
	Clients  int           `json:"clients,omitempty"`  // This many have sent those requests.
	Strained bool          `json:"strained,omitempty"` // It is slower than it used to be.

	FleetIsFull bool `json:"fleetIsFull,omitempty"` // It has lately left, and has had to return for its capacity.

	Stuck   bool         `json:"stuck,omitempty"` // Some of its handlers do not return.
	Restart restartClaim `json:"restart,omitempty"`
}

func (c *Checker) reportLocked(span time.Duration) report {
	c.sampleIfStaleLocked()
	h := &c.history
	windows := h.since(h.sampled.Add(-min(max(span, 0), historyLimit)))
	return report{
		Summary:     h.summary(windows),
		Age:         h.age(),
		Clients:     len(clientsIn(windows)),
		Strained:    h.isStrained(),
		FleetIsFull: c.standing.reprieve.showsFullFleet(h.sampled),
		Stuck:       c.sampler.overdue.countStuck(stuckAfter/2) >= fewestStuck,
		Restart:     c.restart,
	}
}

// A peer is a replica that has answered.
type peer struct {
	witness.Peer
	report *report // It is nil if the peer has given none, and then only its Evidence counts.
}

func peersOf(round *witness.Round) []peer {
	peers := make([]peer, len(round.Peers))
	for i, p := range round.Peers {
		peers[i].Peer = p
		r := new(report)
		if json.Unmarshal(p.Answer, r) == nil && r.IsWellFormed() {
			peers[i].report = r
		}
	}
	return peers
}

// serves reports whether the peer takes requests, and means to go on.
func (p peer) serves() bool { return p.Ready && !p.Evidence.Leaving }

// pooled returns the outcomes of all the peers that serve.
func pooled(peers []peer) compare.Summary {
	var summaries []compare.Summary
	for _, p := range peers {
		if p.report != nil && p.serves() {
			summaries = append(summaries, p.report.Summary)
		}
	}
	return compare.Merge(summaries...)
}

// encode is for the types of this package, none of which can fail.
func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value)
	return text
}

// requestWork is the checker as the witness sees it.
type requestWork struct{ c *Checker }

func (w requestWork) Answer(_ witness.Asker, text json.RawMessage) json.RawMessage {
	var q question
	if json.Unmarshal(text, &q) != nil {
		return nil
	}
	w.c.mu.Lock()
	defer w.c.mu.Unlock()
	return encode(w.c.reportLocked(q.Span))
}

func (w requestWork) Evidence() witness.Evidence {
	c := w.c
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sampleIfStaleLocked()
	if s := &c.standing; s.claimsPlace() {
		return witness.Evidence{
			Since:    time.Now(),
			Fails:    true,
			OnlySlow: s.inquiry.isOnlySlow(),
			Leaving:  true,
			Detail:   s.inquiry.why,
		}
	}

	h, now := &c.history, c.sampler.condition
	evidence := witness.Evidence{Detail: now.text}
	if latest := h.latest(compare.Enough); marksIn(latest).requests-marksIn(latest).refused >= compare.Enough {
		evidence.Since = latest[0].from
	}
	if now.reason == reasonFailing || now.reason == reasonSlow {
		evidence.Since, evidence.Fails, evidence.OnlySlow = now.since, true, now.reason == reasonSlow
	}
	return evidence
}

// hangEvidence is the entry "traffic.hangs" in version 1 of the witness's reply. It differs from the
// entry "traffic" in that it takes slowness for a failure.
type hangEvidence struct{ c *Checker }

func (hangEvidence) Answer(witness.Asker, json.RawMessage) json.RawMessage { return nil }

func (w hangEvidence) Evidence() witness.Evidence {
	evidence := requestWork(w).Evidence()
	evidence.OnlySlow = false
	return evidence
}
