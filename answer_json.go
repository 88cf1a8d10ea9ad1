package health

import (
	"time"
)

// A document is that of draft-inadarei-api-health-check-06.
type document struct {
	Status  string                  `json:"status"`
	Output  string                  `json:"output,omitempty"`
	Notes   []string                `json:"notes,omitempty"`
	History []jsonTransition        `json:"history,omitempty"`
	Checks  map[string][]jsonResult `json:"checks"`
}

type jsonResult struct {
	Status        string           `json:"status"`
	Mode          string           `json:"mode"`
	Time          string           `json:"time,omitempty"`
	ObservedValue *int64           `json:"observedValue,omitempty"`
	ObservedUnit  string           `json:"observedUnit,omitempty"`
	GraceEnds     string           `json:"graceEnds,omitempty"`
	Output        string           `json:"output,omitempty"`
	History       []jsonTransition `json:"history,omitzero"`
}

type jsonTransition struct {
	Time   string `json:"time"`
	From   string `json:"from"`
	To     string `json:"to"`
	Output string `json:"output,omitempty"`
}

func (a *answer) document(status Status) *document {
	doc := &document{
		Status:  status.String(),
		Output:  oneLine(a.obstacles),
		History: a.jsonHistory(a.history),
	}
	doc.Notes = a.notes()
	results := make([]jsonResult, len(a.findings))
	doc.Checks = make(map[string][]jsonResult, len(results))
	for i := range results {
		f := &a.findings[i]
		res := &results[i]
		if f.excluded {
			continue
		}
		doc.Checks[f.Name] = results[i : i+1]
		*res = jsonResult{
			Status:    f.jsonStatus().String(),
			Mode:      f.Mode.String(),
			Time:      jsonTime(f.LastRun),
			GraceEnds: jsonTime(f.GraceEnds),
		}
		if !f.LastRun.IsZero() {
			milliseconds := f.Duration.Milliseconds()
			res.ObservedValue = &milliseconds
			res.ObservedUnit = "ms"
		}
		if f.needsDetail() {
			res.Output = string(a.appendDetail(nil, f))
		}
		if a.withHistory {
			res.History = a.jsonHistory(f.history)
		}
	}
	return doc
}

func (a *answer) jsonHistory(history []Transition) []jsonTransition {
	all := make([]jsonTransition, len(history))
	for i, t := range history {
		all[i] = jsonTransition{Time: jsonTime(t.Time), From: t.From.String(), To: t.To.String()}
		if t.Err != nil {
			all[i].Output = a.cause(t.Err, t.Reason)
		}
	}
	return all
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

func jsonTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano)
}
