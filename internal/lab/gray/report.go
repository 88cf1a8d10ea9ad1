package gray

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
)

// marks are the lines round a table's place in a page.
type marks struct{ begins, ends string }

var (
	requestMarks = marks{"<!-- The command replaces what follows. -->\n", "<!-- The command's part ends here. -->\n"}
	messageMarks = marks{"<!-- The command puts the messages' table here. -->\n", "<!-- The messages' table ends here. -->\n"}
)

// markdown returns a line for each row and client, and a warning for each cell that cannot be trusted.
func markdown(cells []Cell, results []*Result) string {
	var columns, lines, warnings []string
	texts := map[[2]string]string{} // The key is the line's heading and the column.
	for i, cell := range cells {
		line := fmt.Sprintf("%s (%g s) | %s", cell.Row.Title, cell.Fault.Seconds(), cell.Client)
		if !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
		if !slices.Contains(columns, cell.Column.Name) {
			columns = append(columns, cell.Column.Name)
		}
		text := "not measured"
		if result := results[i]; result != nil {
			text = result.text(cell.Row)
			if doubt := result.doubt(cell.Row); doubt != "" {
				text += " (?)"
				warnings = append(warnings, fmt.Sprintf("- Warning for %v: %s.\n", cell, doubt))
			}
		}
		texts[[2]string{line, cell.Column.Name}] = text
	}
	if i := slices.Index(columns, Us().Name); i >= 0 {
		columns = append(slices.Delete(columns, i, i+1), Us().Name)
	}

	var page strings.Builder
	fmt.Fprintf(&page, "| Fault | Client | %s |\n|---|---|%s\n", strings.Join(columns, " | "), strings.Repeat("---|", len(columns)))
	for _, line := range lines {
		fmt.Fprintf(&page, "| %s |", line)
		for _, column := range columns {
			fmt.Fprintf(&page, " %s |", texts[[2]string{line, column}])
		}
		fmt.Fprintln(&page)
	}
	fmt.Fprintf(&page, "\nMeasured with %s on %s/%s, with %d cores.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	if len(warnings) > 0 {
		fmt.Fprintf(&page, "\nRun the cells with (?) again, on a quieter machine or with a lower `-rate`.\n\n%s", strings.Join(warnings, ""))
	}
	return page.String()
}

func (r Result) text(row Row) string {
	text := percent(r.Lost, r.Sent) + " lost"
	if r.Slow > 0 {
		text += ", " + percent(r.Slow, r.Sent) + " slow"
	}
	switch {
	case !row.ShowsMove:
		return text
	case r.ClientsGone == nil:
		return text + "; clients stay"
	default:
		return fmt.Sprintf("%s; moved in %.0f s", text, *r.ClientsGone)
	}
}

// percent never rounds a loss to nothing.
func percent(part, whole int) string {
	switch {
	case part == 0:
		return "none"
	case part*1000 < whole:
		return "under 0.1%"
	default:
		return fmt.Sprintf("%.1f%%", 100*float64(part)/float64(whole))
	}
}

// doubt says why the machine may have distorted the result, or returns "".
func (r Result) doubt(row Row) string {
	switch {
	case r.Late*100 > r.Sent:
		return fmt.Sprintf("the load generator fell behind, and sent %s of the requests %v late or more", percent(r.Late, r.Sent), lateLimit)
	case row.RateBefore > ordinaryRate: // Such a fleet has queues of its own before the fault.
		return ""
	case r.WarmUp.Lost > 0 || r.WarmUp.Slow*100 > r.WarmUp.Sent:
		return fmt.Sprintf("before the fault, %d requests of %d were lost and %d slow", r.WarmUp.Lost, r.WarmUp.Sent, r.WarmUp.Slow)
	default:
		return ""
	}
}

// writeJSON writes an array with one measured cell to a line.
func writeJSON(path string, results []*Result) error {
	var lines []string
	for _, result := range results {
		if result == nil {
			continue
		}
		line, err := json.Marshal(result)
		if err != nil {
			return err
		}
		lines = append(lines, string(line))
	}
	return os.WriteFile(path, []byte("[\n"+strings.Join(lines, ",\n")+"\n]\n"), 0o644)
}

// splitPage returns what a page has before and after the marks.
func (m marks) splitPage(path string) (before, after string, _ error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(page), m.begins)
	_, after, isMarked := strings.Cut(rest, m.ends)
	if !isMarked {
		return "", "", fmt.Errorf("%s has no place for the table: it needs the lines %q and %q", path, m.begins, m.ends)
	}
	return before, after, nil
}

func (m marks) fillPage(path, table string) error {
	before, after, err := m.splitPage(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+m.begins+"\n"+table+"\n"+m.ends+after), 0o644)
}
