package health

import (
	"strconv"
	"time"
)

// appendJSON writes the document of draft-inadarei-api-health-check-06. It is
// written by hand because reflection would cost many times all the rest.
func (a *answer) appendJSON(b []byte, status Status) []byte {
	var scratch [256]byte
	b = put(b, `{"status":"`, status.String(), `"`)
	if len(a.obstacles) > 0 {
		b = appendJSONString(put(b, `,"output":`), []byte(oneLine(a.obstacles)))
	}
	if len(a.unmatched) > 0 {
		b = append(appendJSONString(put(b, `,"notes":[`), a.appendUnmatched(scratch[:0])), ']')
	}
	b = put(b, `,"checks":{`)
	opening := `"`
	for i := range a.findings {
		f := &a.findings[i]
		if f.excluded {
			continue
		}
		b = put(b, opening, f.Name) // a valid name needs no escaping
		opening = `,"`
		b = put(b, `":[{"status":"`, f.jsonStatus().String())
		b = put(b, `","mode":"`, f.Mode.String(), `"`)
		if !f.LastRun.IsZero() {
			b = appendJSONTime(put(b, `,"time":`), f.LastRun)
			b = strconv.AppendInt(put(b, `,"observedValue":`), f.Duration.Milliseconds(), 10)
			b = put(b, `,"observedUnit":"ms"`)
		}
		if !f.GraceEnds.IsZero() {
			b = appendJSONTime(put(b, `,"graceEnds":`), f.GraceEnds)
		}
		if f.needsWords() {
			b = appendJSONString(put(b, `,"output":`), a.appendDetail(scratch[:0], f))
		}
		if a.withHistory {
			b = a.appendJSONHistory(put(b, `,"history":`), f.history)
		}
		b = put(b, "}]")
	}
	return put(b, "}}\n")
}

func (a *answer) appendJSONHistory(b []byte, history []Transition) []byte {
	b = append(b, '[')
	for i, t := range history {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendJSONTime(put(b, `{"time":`), t.Time)
		b = put(b, `,"from":"`, t.From.String(), `","to":"`, t.To.String(), `"`)
		if t.Err != nil {
			b = appendJSONString(put(b, `,"output":`), []byte(a.reason(t.Err)))
		}
		b = append(b, '}')
	}
	return append(b, ']')
}

// jsonStatus fits a finding to the format, which has no "pending".
func (f *finding) jsonStatus() Status {
	switch {
	case f.blocks:
		return Fail
	case f.Status == Pending, f.Mode == Off:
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
