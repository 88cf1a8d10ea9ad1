package witness

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/health/health"
	"github.com/health/health/checkkit"
	"github.com/health/health/internal/safetext"
)

// This file asks peers, and reads their replies.

// An answer is what came of asking one address.
type answer struct {
	url    string
	err    error // It says why the answer is no vote.
	silent bool  // Nothing came back at all.
	self   bool  // The address is our own.

	id    string
	first bool // The peer has the right of way, when both of us would leave.
	vote       // This is that of all its checks together.

	checks map[string]vote
	state  *state // It is nil unless it was asked for.
}

// A vote is what a peer says of one check.
type vote struct {
	result
	unable bool // It cannot take more traffic.
	out    bool // It takes none.
}

func (a answer) fromPeer() bool { return a.err == nil && !a.self }

// askAll asks the addresses at once. The caller has the turn.
func (f *Fleet) askAll(ctx context.Context, urls []string) []answer {
	answers := make([]answer, len(urls))
	var asking sync.WaitGroup
	for i, url := range urls {
		asking.Add(1)
		f.goAsk(ctx, url, false, func(a answer) {
			answers[i] = a
			asking.Done()
		})
	}
	asking.Wait()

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
func (f *Fleet) goAsk(ctx context.Context, url string, withState bool, done func(answer)) {
	var a answer
	checkkit.Go(func() error {
		a = f.ask(ctx, url, withState)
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

func (f *Fleet) ask(ctx context.Context, url string, withState bool) answer {
	header, limit := http.Header{}, maxReplyLen
	if withState {
		header.Set(stateHeader, "yes")
		limit += maxStateLen
	}
	sent := time.Now()
	status, body, err := f.get(ctx, url, header, limit+1)
	if err != nil {
		return answer{url: url, err: err, silent: status == 0 && isSilence(err)}
	}
	r, err := f.parse(status, body, limit)
	if err != nil {
		return answer{url: url, err: err}
	}

	a := answer{
		url:    url,
		self:   r.ID == f.id,
		id:     r.ID,
		first:  r.ID < f.id,
		vote:   vote{result: r.decode(sent), unable: !r.Able, out: r.Out},
		checks: map[string]vote{},
		state:  r.State,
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

func (f *Fleet) parse(status int, body []byte, limit int) (r reply, _ error) {
	switch {
	case status != http.StatusOK:
		return r, fmt.Errorf("status %d %s", status, http.StatusText(status))
	case len(body) > limit:
		return r, fmt.Errorf("the reply is longer than %d KiB", limit>>10)
	case json.Unmarshal(body, &r) != nil || r.Version == 0:
		return r, errors.New("the reply is not a witness's")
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
