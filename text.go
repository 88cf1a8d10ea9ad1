package health

import (
	"strconv"
	"time"

	"github.com/health/health/internal/safetext"
)

const (
	maxShownError = 1 << 10
	historyTime   = "2006-01-02T15:04:05.000Z"
)

// appendText writes the format of kube-apiserver's probes: a line that begins
// with [-] holds the probe back, and one that begins with [+] does not.
func (a *answer) appendText(b []byte, status Status) []byte {
	for _, err := range a.obstacles {
		// The space keeps this apart from any check's name.
		b = put(b, "[-]life cycle failed: ", err.Error(), "\n")
	}
	for i := range a.findings {
		f := &a.findings[i]
		mark, word := "[+]", " warn: "
		switch {
		case f.excluded:
			word = " excluded: ok"
		case f.blocks:
			mark, word = "[-]", " failed: "
		case f.Mode == Off:
			word = " off: "
		case f.Status == Pass:
			word = " ok"
		case f.Status == Pending:
			word = " pending: "
		}
		b = put(b, mark, f.Name, word)
		if f.needsWords() {
			b = a.appendDetail(b, f)
		}
		b = append(b, '\n')
		for _, t := range f.history {
			b = put(t.Time.UTC().AppendFormat(put(b, "    "), historyTime), " ", t.From.String(), " -> ", t.To.String())
			if t.Err != nil {
				b = put(b, ": ", a.reason(t.Err))
			}
			b = append(b, '\n')
		}
	}
	if len(a.unmatched) > 0 {
		b = append(a.appendUnmatched(put(b, "warn: ")), '\n')
	}
	b = put(b, a.route)
	if status == Fail {
		return put(b, " check failed\n")
	}
	return put(b, " check passed\n")
}

func (f *finding) needsWords() bool {
	return !f.excluded && (f.blocks || f.Status != Pass || f.Mode == Off)
}

// appendDetail says in one line why a check is not plainly passing and, if that
// is tolerated, why and until when.
func (a *answer) appendDetail(b []byte, f *finding) []byte {
	switch {
	case f.gone:
		return put(b, errUnregistered.Error())
	case f.Mode == Off:
		return put(b, "never runs")
	case f.Err == nil, f.blocks && f.Status == Warn: // the latter: a Startup check, after Resume
		return put(b, ErrPending.Error())
	case f.blocks:
	case !f.GraceEnds.IsZero():
		if f.Mode == Observe {
			b = put(b, "only observed; ")
		}
		b = put(b, "failing, tolerated by grace until ")
		b = f.GraceEnds.UTC().AppendFormat(b, time.RFC3339)
		b = put(b, " (", f.GraceLeft().Round(100*time.Millisecond).String(), " left): ")
	case f.Status == Warn:
		b = put(b, "degraded: ")
	case f.flag != "":
		b = put(b, "failing, but only observed until ", f.flag, " is on: ")
	case f.Mode == Observe:
		b = put(b, "failing, but only observed until its mode is enforce: ")
	case f.unproven:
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
	return put(b, a.reason(f.Err))
}

// reason returns an error's text, if the requester may see it.
func (a *answer) reason(err error) string {
	if !a.showErrors {
		return "reason withheld"
	}
	return safetext.Error(err, maxShownError)
}

func (a *answer) appendUnmatched(b []byte) []byte {
	b = put(b, "some health checks cannot be excluded: no matches for ")
	for i, name := range a.unmatched {
		if i > 0 {
			b = append(b, ',')
		}
		b = put(b, safetext.Quote(name))
	}
	return b
}

// put appends the parts.
func put(b []byte, parts ...string) []byte {
	for _, part := range parts {
		b = append(b, part...)
	}
	return b
}
