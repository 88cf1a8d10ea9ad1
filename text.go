package health

import (
	"strconv"
	"time"

	"github.com/health/health/internal/safetext"
)

const maxShownError = 1 << 10

// appendText writes the format of kube-apiserver's probes: a line that begins
// with [-] holds the probe back, and one that begins with [+] does not.
func (a *answer) appendText(b []byte, status Status) []byte {
	for _, err := range a.obstacles {
		// The brackets keep this apart from any check's name.
		b = append(b, "[-](life cycle) failed: "...)
		b = append(b, err.Error()...)
		b = append(b, '\n')
	}
	for i := range a.findings {
		f := &a.findings[i]
		mark, word := "[+]", " warn: "
		switch {
		case f.excluded:
			word = " excluded: ok"
		case f.blocks:
			mark, word = "[-]", " failed: "
		case f.Status == Pass:
			word = " ok"
		case f.Mode == Off:
			word = " off: "
		case f.Status == Pending:
			word = " pending: "
		}
		b = append(append(append(b, mark...), f.Name...), word...)
		if f.needsWords() {
			b = a.appendDetail(b, f)
		}
		b = append(b, '\n')
	}
	if len(a.unmatched) > 0 {
		b = append(a.appendUnmatched(append(b, "warn: "...)), '\n')
	}
	b = append(b, a.route...)
	if status == Fail {
		return append(b, " check failed\n"...)
	}
	return append(b, " check passed\n"...)
}

func (f *finding) needsWords() bool { return !f.excluded && (f.blocks || f.Status != Pass) }

// appendDetail says in one line why a check is not plainly passing and, if that
// is tolerated, why and until when.
func (a *answer) appendDetail(b []byte, f *finding) []byte {
	switch {
	case f.Mode == Off:
		return append(b, "never runs"...)
	case f.Err == nil, f.blocks && f.Status == Warn: // the latter: a Startup check, after Resume
		return append(b, ErrPending.Error()...)
	case f.blocks:
	case !f.GraceEnds.IsZero():
		if f.Mode == Observe {
			b = append(b, "only observed; "...)
		}
		b = append(b, "failing, tolerated by grace until "...)
		b = f.GraceEnds.UTC().AppendFormat(b, time.RFC3339)
		b = append(b, " ("...)
		b = append(b, max(time.Until(f.GraceEnds), 0).Round(100*time.Millisecond).String()...)
		b = append(b, " left): "...)
	case f.Status == Warn:
		b = append(b, "degraded: "...)
	case f.flag != "":
		b = append(append(append(b, "failing, but only observed until "...), f.flag...), " is on: "...)
	case f.Mode == Observe:
		b = append(b, "failing, but only observed until its mode is enforce: "...)
	case a.route == "startupz":
		b = append(b, "failing, but startup is over for good: "...)
	default:
		b = append(b, "failing, but liveness is not judged before startup ends or once shutdown begins: "...)
	}
	if f.missing > 0 {
		b = append(b, "recovering, "...)
		b = strconv.AppendInt(b, int64(f.missing), 10)
		b = append(b, " more to pass, after: "...)
	}
	if !a.showErrors {
		return append(b, "reason withheld"...)
	}
	return append(b, errorText(f.Err, maxShownError)...)
}

func (a *answer) appendUnmatched(b []byte) []byte {
	b = append(b, "some health checks cannot be excluded: no matches for "...)
	for i, name := range a.unmatched {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(b, safetext.Quote(name)...)
	}
	return b
}
