package health

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/health/health/internal/safetext"
	"github.com/health/health/internal/track"
)

const (
	maxShownError = 1 << 10
	historyTime   = "2006-01-02T15:04:05.000Z"
)

// appendText writes the format of kube-apiserver's probes: a line that begins
// with [-] holds the probe back, and one that begins with [+] does not.
func (a *answer) appendText(b []byte, status Status) []byte {
	for _, err := range a.obstacles {
		b = put(b, "[-]", lifeCycle, " failed: ", err.Error(), "\n")
	}
	if len(a.history) > 0 && len(a.obstacles) == 0 {
		b = put(b, "[+]", lifeCycle, " ok\n")
	}
	b = a.appendHistory(b, a.history)
	for i := range a.findings {
		f := &a.findings[i]
		mark, word := f.label()
		b = put(b, mark, f.Name, word)
		if f.needsDetail() {
			b = a.appendDetail(b, f)
		}
		b = append(b, '\n')
		b = a.appendHistory(b, f.history)
	}
	for _, note := range a.notes() {
		b = put(b, "warn: ", note, "\n")
	}
	b = put(b, a.route)
	if status == Fail {
		return put(b, " check failed\n")
	}
	return put(b, " check passed\n")
}

func (a *answer) appendHistory(b []byte, history []Transition) []byte {
	for _, t := range history {
		b = put(b, "    ")
		b = t.Time.UTC().AppendFormat(b, historyTime)
		b = put(b, " ", t.From.String(), " -> ", t.To.String())
		if t.Err != nil {
			b = put(b, ": ", a.cause(t.Err, t.Reason))
		}
		b = append(b, '\n')
	}
	return b
}

// label returns what stands before and after the check's name in its line of text.
func (f *finding) label() (mark, word string) {
	switch {
	case f.excluded:
		return "[+]", " excluded: ok"
	case f.blocks:
		return "[-]", " failed: "
	case f.Mode == Off:
		return "[+]", " off: "
	case f.Status == Pass:
		return "[+]", " ok"
	case f.Status == Pending:
		return "[+]", " pending: "
	default:
		return "[+]", " warn: "
	}
}

// needsDetail reports whether the answer has to explain the check.
func (f *finding) needsDetail() bool {
	plainlyPasses := f.Status == Pass && f.Mode != Off && !f.blocks
	return !f.excluded && !plainlyPasses
}

// appendDetail says in one line why a check is not plainly passing and, if that
// is tolerated, why and until when.
func (a *answer) appendDetail(b []byte, f *finding) []byte {
	switch {
	case f.gone:
		return put(b, errUnregistered.Error())
	case f.Mode == Off:
		return put(b, "never runs")
	case f.Err == nil:
		return put(b, ErrPending.Error())
	case f.blocks && f.Status == Warn: // This is a Startup check that must pass again after Resume.
		return put(b, ErrPending.Error())
	case f.blocks, f.view.State == track.Waiting:
		// Nothing is tolerated, so the cause says it all.
	case !f.GraceEnds.IsZero():
		if f.Mode == Observe {
			b = put(b, "only observed; ")
		}
		b = put(b, "failing, tolerated by grace until ")
		b = f.GraceEnds.UTC().AppendFormat(b, time.RFC3339)
		b = put(b, " (", f.GraceLeft().Round(100*time.Millisecond).String(), " left): ")
	case f.view.State == track.Excused:
		b = put(b, "failing, but excused: ")
	case f.Status == Warn:
		b = put(b, "degraded: ")
	case f.flag != "":
		b = put(b, "failing, but only observed until ", f.flag, " is on: ")
	case f.Mode == Observe:
		b = put(b, "failing, but only observed until its mode is enforce: ")
	case f.view.Unproven:
		b = put(b, "back from off, and about to run; it last failed: ")
	case f.GroupOnly:
		b = put(b, "failing, but holds back only its groups: ")
	case a.route == "startupz":
		b = put(b, "failing, but startup is over for good: ")
	default:
		b = put(b, "failing, but liveness is not judged before startup ends or once shutdown begins: ")
	}
	if f.missing > 0 {
		b = put(b, "recovering, ", strconv.Itoa(f.missing), " more to pass, after: ")
	}
	return put(b, a.cause(f.Err, f.Reason))
}

// cause returns an error's text if the requester may see it, and else its reason.
func (a *answer) cause(err error, reason string) string {
	if !a.showErrors {
		return cmp.Or(reason, "reason withheld")
	}
	return safetext.Error(err, maxShownError)
}

// notes say which parts of the request could not be followed.
func (a *answer) notes() (notes []string) {
	if len(a.unmatched) > 0 {
		notes = append(notes, "some health checks cannot be excluded: no matches for "+strings.Join(a.unmatched, ","))
	}
	if a.withheld {
		notes = append(notes, "the history is withheld: send the token, or ask the probes' own port")
	}
	return notes
}

// put appends the parts.
func put(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = append(b, part...)
	}
	return b
}
