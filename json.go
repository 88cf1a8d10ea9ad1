package health

import (
	"strconv"
	"time"
)

// appendJSON writes the document of draft-inadarei-api-health-check-06. It is
// written by hand because reflection would cost many times all the rest.
func (a *answer) appendJSON(b []byte, status Status) []byte {
	var scratch [256]byte
	b = append(append(append(b, `{"status":"`...), status.String()...), '"')
	if len(a.obstacles) > 0 {
		b = appendJSONString(append(b, `,"output":`...), []byte(oneLine(a.obstacles)))
	}
	if len(a.unmatched) > 0 {
		b = append(appendJSONString(append(b, `,"notes":[`...), a.appendUnmatched(scratch[:0])), ']')
	}
	b = append(b, `,"checks":{`...)
	opening := `"`
	for i := range a.findings {
		f := &a.findings[i]
		if f.excluded {
			continue
		}
		b = append(append(b, opening...), f.Name...) // a valid name needs no escaping
		opening = `,"`
		b = append(append(b, `":[{"status":"`...), f.jsonStatus().String()...)
		b = append(append(append(b, `","mode":"`...), f.Mode.String()...), '"')
		if !f.LastRun.IsZero() {
			b = appendJSONTime(append(b, `,"time":`...), f.LastRun)
			b = strconv.AppendInt(append(b, `,"observedValue":`...), f.Duration.Milliseconds(), 10)
			b = append(b, `,"observedUnit":"ms"`...)
		}
		if !f.GraceEnds.IsZero() {
			b = appendJSONTime(append(b, `,"graceEnds":`...), f.GraceEnds)
		}
		if f.needsWords() {
			b = appendJSONString(append(b, `,"output":`...), a.appendDetail(scratch[:0], f))
		}
		b = append(b, "}]"...)
	}
	return append(b, "}}\n"...)
}

// jsonStatus fits a finding to the format, which has no "pending".
func (f *finding) jsonStatus() Status {
	switch {
	case f.blocks:
		return Fail
	case f.Status == Pending:
		return Warn
	default:
		return f.Status
	}
}

func appendJSONTime(b []byte, t time.Time) []byte {
	return append(t.UTC().Truncate(time.Millisecond).AppendFormat(append(b, '"'), time.RFC3339Nano), '"')
}

// appendJSONString quotes text, which must be valid UTF-8.
func appendJSONString(b, text []byte) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	for _, c := range text {
		switch {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ' || c == '<' || c == '>' || c == '&':
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
