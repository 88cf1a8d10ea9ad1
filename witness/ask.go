package witness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/safetext"
)

// This file asks peers, and reads their replies.

// An answer is what came of asking one address.
type answer struct {
	url  string
	err  error // It says why the answer is no vote.
	self bool  // The address is our own.

	silent       bool // Nothing came back in time.
	unauthorized bool // It does not know us for a peer.

	id    string
	first bool // The peer has the right of way, when both of us would leave.
	away  bool // It is out on purpose.
	vote       // This is that of all its checks together.

	checks map[string]vote
	detail detail // It is zero if the peer does not trust us.
	state  *state // It is nil unless it was asked for.
}

// A vote is what a peer says of one check.
type vote struct {
	result
	unable bool // It cannot take more traffic.
	out    bool // It takes none.
}

func (a answer) fromPeer() bool { return a.err == nil && !a.self }

// canTakeOver reports whether the peer would do our work at least as well as we do. A trouble that we
// all share is no reason to think otherwise. v is its vote on the check in question.
func (a answer) canTakeOver(v vote, sharedTrouble []string) bool {
	if v.out || !v.unable {
		return !v.out
	}
	for name, other := range a.checks {
		// Failing requests are what a shared trouble causes, so they count only if the peer is leaving for them.
		fails := !other.ok && !other.began.IsZero() && !slices.Contains(a.detail.Work, name)
		if other.leaving || fails && !slices.Contains(sharedTrouble, name) {
			return false
		}
	}
	return len(sharedTrouble) > 0
}

// lateLimit is how long a peer may take to answer. An outage that slows every replica down must
// not look like silence.
const lateLimit = 6 * time.Second

// A request is one that is on its way to a peer.
type request struct {
	topic  string
	sent   time.Time
	done   chan struct{} // It is closed when the answer is set.
	answer answer
}

// serves reports whether the request, which may be nil, can stand in for a new one with that question.
func (r *request) serves(q question) bool {
	return r != nil && q.Invite == 0 && (q.Topic == "" || q.Topic == r.topic)
}

// send begins a request. Within a registry it outlives the round, so that the next one can use
// an answer that comes late.
func (f *Fleet) send(ctx context.Context, url string, q question) *request {
	cancel := func() {}
	if reg, _ := health.FromContext(ctx); reg != nil {
		ctx, cancel = checkkit.Outlive(ctx, lateLimit)
	}
	disturbed := checkkit.Disturbed(context.WithoutCancel(ctx))
	r := &request{topic: q.Topic, sent: time.Now(), done: make(chan struct{})}
	f.goAsk(ctx, url, q, func(a answer) {
		f.noteEnd(r.sent, a, disturbed())
		r.answer = a
		cancel()
		close(r.done)
	})
	return r
}

// noteEnd keeps what tells silent peers from slow ones, of a request that was sent then.
func (f *Fleet) noteEnd(sent time.Time, a answer, disturbed bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if a.fromPeer() {
		f.lastAnswer = time.Now()
	} else if a.silent && !disturbed && sent.After(f.lastUnanswered) {
		f.lastUnanswered = sent
	}
}

// await returns the answer. If ctx ends first, and the request goes on, the peer counts as silent.
func (f *Fleet) await(ctx context.Context, url string, r *request) answer {
	if reg, _ := health.FromContext(ctx); reg == nil {
		<-r.done
	}
	select {
	case <-r.done:
	case <-ctx.Done():
	}
	select {
	case <-r.done:
		delete(f.roster.slow, url)
		return r.answer
	default:
		f.roster.slow[url] = r
		return answer{url: url, err: checkkit.ErrLate, silent: true}
	}
}

// askAll asks the addresses at once. The caller has the turn.
func (f *Fleet) askAll(ctx context.Context, urls []string, q question) []answer {
	maps.DeleteFunc(f.roster.slow, func(_ string, r *request) bool { return time.Since(r.sent) > 2*lateLimit })
	requests := make([]*request, len(urls))
	for i, url := range urls {
		requests[i] = f.roster.slow[url]
		if !requests[i].serves(q) {
			requests[i] = f.send(ctx, url, q)
		}
	}
	answers := make([]answer, len(urls))
	for i, url := range urls {
		answers[i] = f.await(ctx, url, requests[i])
	}

	for i := range answers {
		a := &answers[i]
		if a.fromPeer() && slices.ContainsFunc(answers[:i], func(b answer) bool { return b.id == a.id }) {
			a.err = errors.New("the same replica under another address")
		}
	}
	f.roster.learn(answers)
	return answers
}

// goAsk asks on a goroutine of its own, and calls done even if Config.Client crashes.
func (f *Fleet) goAsk(ctx context.Context, url string, q question, done func(answer)) {
	var a answer
	checkkit.Go(func() error {
		a = f.ask(ctx, url, q)
		return nil
	}, func(crash error) {
		if crash != nil {
			a = answer{url: url, err: crash}
		}
		done(a)
	})
}

// crashIn returns the error of a request in which Config.Client has crashed, or nil.
func crashIn(answers []answer) error {
	for _, a := range answers {
		if errors.Is(a.err, health.ErrPanic) {
			return a.err
		}
	}
	return nil
}

func (f *Fleet) ask(ctx context.Context, url string, q question) answer {
	q.ID, q.Version = f.id, f.cfg.Version
	header := http.Header{questionHeader: {q.encode()}}
	if q.State {
		header.Set(stateHeader, "yes")
	}
	sent := time.Now()
	status, body, err := f.get(ctx, url, header, maxWholeLen+1)
	if err != nil {
		return answer{url: url, err: err, silent: status == 0 && isSilence(err)}
	}
	r, err := f.parse(status, body)
	if err != nil {
		return answer{url: url, err: err, unauthorized: status == http.StatusUnauthorized}
	}
	return f.read(url, r, sent)
}

// read makes an answer of a well-formed reply to a request that was sent then.
func (f *Fleet) read(url string, r reply, sent time.Time) answer {
	a := answer{
		url:    url,
		self:   r.ID == f.id,
		id:     r.ID,
		first:  r.ID < f.id,
		vote:   vote{result: r.decode(sent), unable: !r.Able, out: r.Out},
		checks: map[string]vote{},
		away:   r.Away,
	}
	// Either is of no use if it is malformed, but the vote still is.
	if json.Unmarshal(r.Detail, &a.detail) != nil {
		a.detail = detail{}
	}
	if json.Unmarshal(r.State, &a.state) != nil {
		a.state = nil
	}
	for name, c := range r.Checks {
		if c.malformed() {
			continue
		}
		v := vote{result: c.decode(sent), unable: a.unable, out: a.out}
		v.leaving = c.Leaving
		if c.Able != nil {
			v.unable = !*c.Able
			v.out = c.Out
		}
		a.checks[name] = v
	}
	return a
}

// get asks with the present token, and then with any that the peer may still have.
func (f *Fleet) get(ctx context.Context, url string, header http.Header, limit int) (status int, body []byte, err error) {
	for _, token := range f.tokens.Valid() {
		header.Del("Authorization")
		if token != "" {
			header.Set("Authorization", "Bearer "+token)
		}
		status, body, err = f.client.Get(ctx, url, header, int64(limit))
		if status != http.StatusUnauthorized {
			break
		}
	}
	return status, body, err
}

func (f *Fleet) parse(status int, body []byte) (r reply, _ error) {
	switch {
	case status != http.StatusOK:
		return r, fmt.Errorf("status %d %s", status, http.StatusText(status))
	case len(body) > maxWholeLen:
		return r, fmt.Errorf("the reply is longer than %d KiB", maxWholeLen>>10)
	case json.Unmarshal(body, &r) != nil || r.Version == 0:
		return r, errors.New("the reply is not a witness's")
	case len(body)-len(r.Detail)-len(r.State) > maxReplyLen:
		return r, fmt.Errorf("the reply is longer than %d KiB", maxReplyLen>>10)
	case r.Version != wireVersion:
		return r, fmt.Errorf("the reply has version %d, and only %d is understood", r.Version, wireVersion)
	case r.Name != f.cfg.Name:
		return r, fmt.Errorf("the reply is from %s, not %s", safetext.Quote(r.Name), safetext.Quote(f.cfg.Name))
	case r.ID == "" || r.malformed():
		return r, errors.New("the reply is malformed")
	}
	return r, nil
}

// isSilence reports whether an error looks like our own network being gone. A
// refusal does not: something was there to refuse.
func isSilence(err error) bool {
	if errors.Is(err, context.DeadlineExceeded) {
		return true
	}
	var netErr net.Error
	if errors.As(err, &netErr) && netErr.Timeout() {
		return true
	}
	// The last three are Windows' numbers for the same.
	for _, errno := range []syscall.Errno{syscall.ENETDOWN, syscall.ENETUNREACH, syscall.EHOSTUNREACH, 10050, 10051, 10065} {
		if errors.Is(err, errno) {
			return true
		}
		// The resolver keeps only the text of its cause.
		var dnsErr *net.DNSError
		if errors.As(err, &dnsErr) && strings.HasSuffix(dnsErr.Err, errno.Error()) {
			return true
		}
	}
	return false
}
