package traffic

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/health/health/internal/compare"
)

// This file is an old replica's part in a rollout. New replicas may not see one another for half a
// minute, so the old ones keep the queue for the turn, and remember which versions are good or bad.

// A claim is how far a new replica has come with the turn. A higher one goes first.
type claim uint8

const (
	// noClaim means that it is not ready to serve, or needs no turn.
	noClaim claim = iota

	// wantsTurn means that it could serve.
	wantsTurn

	// takesTurn means that it has been named, and makes sure that every old replica knows.
	takesTurn

	// hasTurn means that it serves on trial, or has been found bad and is the one to try again.
	hasTurn
)

// A rolloutQuestion is what a replica of a version that has not proved itself asks.
type rolloutQuestion struct {
	question
	Claim    claim  `json:"claim,omitempty"`
	Bad      string `json:"bad,omitempty"` // It says why the asker has found its version bad.
	BadRoute string `json:"badRoute,omitempty"`
	Proven   bool   `json:"proven,omitempty"` // The asker's version has just proved itself.
}

// A rolloutReport answers it.
type rolloutReport struct {
	report

	// Incumbent says that this replica's version serves in its own right, and Uptime is the time
	// since its first attempt. Of two versions that both say so, and neither of which is proven, the older judges.
	Incumbent bool          `json:"incumbent,omitempty"`
	Uptime    time.Duration `json:"uptimeNanos"`

	// Overloaded says that many of its requests are slow, or get no answer.
	Overloaded bool `json:"overloaded,omitempty"`

	// Proven names the last few versions that have proved themselves, the newest last.
	Proven []string `json:"proven,omitempty"`

	// These are about the asker's version. Queue has the ids of its replicas, the first in line first.
	Queue    []string `json:"queue,omitempty"`
	Bad      string   `json:"bad,omitempty"`
	BadRoute string   `json:"badRoute,omitempty"`
}

const (
	// maxProven is how many versions a replica remembers for a rollback.
	maxProven = 8

	// placeLife is how long a replica keeps its place in the queue without asking again.
	placeLife = 30 * time.Second

	// candidateLife is how long a version is remembered after the last of its replicas has asked.
	candidateLife = 10 * time.Minute

	maxCandidates = 8
	maxQueue      = 16
	maxWhy        = 400
)

// A register is what a replica knows of other versions.
type register struct {
	proven     []string
	candidates map[string]*candidate
}

// A candidate is a version whose replicas have asked.
type candidate struct {
	places        []place // They are in the order of the queue.
	bad, badRoute string
	heard         time.Time
}

type place struct {
	id    string
	claim claim
	heard time.Time
}

func (r *register) isProven(version string) bool { return slices.Contains(r.proven, version) }

// prove remembers a version as the newest that has proved itself.
func (r *register) prove(version string) {
	r.proven = append(slices.DeleteFunc(r.proven, func(v string) bool { return v == version }), version)
	r.proven = r.proven[max(len(r.proven)-maxProven, 0):]
	delete(r.candidates, version)
}

// hear notes a question, and adds the queue and the verdict for the asker's version to the answer.
func (r *register) hear(id, version string, q rolloutQuestion, answer *rolloutReport, now time.Time) {
	if q.Proven {
		r.prove(version)
	}
	if r.isProven(version) {
		return
	}
	c := r.candidate(version, now)
	c.heard = now
	if q.Bad != "" {
		c.bad = q.Bad[:min(len(q.Bad), maxWhy)]
		c.badRoute = q.BadRoute[:min(len(q.BadRoute), compare.MaxName)]
	}

	i := slices.IndexFunc(c.places, func(p place) bool { return p.id == id })
	if i < 0 {
		c.places = append(c.places, place{id: id})
		i = len(c.places) - 1
	}
	c.places[i].claim, c.places[i].heard = min(q.Claim, hasTurn), now
	c.places = slices.DeleteFunc(c.places, func(p place) bool { return p.claim == noClaim || now.Sub(p.heard) > placeLife })
	slices.SortStableFunc(c.places, func(a, b place) int {
		if a.claim == hasTurn && b.claim == hasTurn {
			return cmp.Compare(a.id, b.id) // Every old replica then names the same one to try again.
		}
		return cmp.Compare(b.claim, a.claim)
	})
	c.places = c.places[:min(len(c.places), maxQueue)]
	for _, p := range c.places {
		answer.Queue = append(answer.Queue, p.id)
	}
	answer.Bad, answer.BadRoute = c.bad, c.badRoute
}

func (r *register) candidate(version string, now time.Time) *candidate {
	maps.DeleteFunc(r.candidates, func(_ string, c *candidate) bool { return now.Sub(c.heard) > candidateLife })
	if c := r.candidates[version]; c != nil {
		return c
	}
	c := new(candidate)
	if r.candidates == nil {
		r.candidates = map[string]*candidate{}
	}
	if len(r.candidates) < maxCandidates {
		r.candidates[version] = c
	}
	return c
}
