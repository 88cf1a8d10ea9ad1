package gray

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"os"
	"strings"
)

// This file draws the cells of one kind of client as a bar chart in SVG.

// These are in pixels.
const (
	chartWidth   = 820
	chartLeft    = 20
	barsLeft     = 150
	barHeight    = 14
	perPercent   = 5.0
	headingSpace = 26
)

// ReadResults reads what the flag -json has written.
func ReadResults(path string) ([]Result, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var results []Result
	if err := json.Unmarshal(encoded, &results); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return results, nil
}

// Chart draws what clients lose if they keep their connections over HTTP/1.1.
func Chart(results []Result) string {
	var body strings.Builder
	y := 50
	for _, row := range Rows() {
		bars := barsOf(row, results)
		if len(bars) == 0 {
			continue
		}
		y += headingSpace
		fmt.Fprintf(&body, `<text x="%d" y="%d" font-weight="bold">%s (%g s)</text>`+"\n",
			chartLeft, y-6, html.EscapeString(row.Title), bars[0].Seconds)
		for _, bar := range bars {
			drawBar(&body, bar, y)
			y += barHeight + 2
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="24" font-size="15" font-weight="bold">Requests that clients lose, if they keep their connections</text>
<text x="%[3]d" y="42">Shorter is better. The dark part of a bar is lost, and the pale part is slow.</text>
%s</svg>
`, chartWidth, y+16, chartLeft, body.String())
}

// barsOf returns a row's results, with ours last.
func barsOf(row Row, results []Result) []Result {
	var others, ours []Result
	for _, result := range results {
		switch {
		case result.Row != row.Name || result.Client != KeepAlive:
		case result.Column == Us().Name:
			ours = append(ours, result)
		default:
			others = append(others, result)
		}
	}
	return append(others, ours...)
}

func drawBar(body *strings.Builder, result Result, y int) {
	colour := "#666"
	if result.Column == Us().Name {
		colour = "#0b63c5"
	}
	width := func(count int) float64 { return perPercent * 100 * float64(count) / float64(result.Sent) }
	lost, slow := width(result.Lost), width(result.Slow)
	baseline := y + barHeight - 3
	fmt.Fprintf(body, `<text x="%d" y="%d" text-anchor="end" fill="%s">%s</text>`,
		barsLeft-8, baseline, colour, html.EscapeString(result.Column))
	fmt.Fprintf(body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s" opacity="0.3"/>`, barsLeft, y, lost+slow, barHeight, colour)
	fmt.Fprintf(body, `<rect x="%d" y="%d" width="%.1f" height="%d" fill="%s"/>`, barsLeft, y, lost, barHeight, colour)
	fmt.Fprintf(body, `<text x="%.1f" y="%d" fill="%s">%s</text>`+"\n", barsLeft+lost+slow+6, baseline, colour, result.text(Row{}))
}

func writeChart(jsonFile, chartFile string) error {
	if jsonFile == "" {
		return errors.New("-chart needs -json, the file to draw")
	}
	results, err := ReadResults(jsonFile)
	if err != nil {
		return err
	}
	return os.WriteFile(chartFile, []byte(Chart(results)), 0o644)
}
