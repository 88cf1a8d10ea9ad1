package gray_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/gray"
)

func columns() []gray.Column { return []gray.Column{gray.NoCheck(), gray.HAProxy(), gray.Us()} }

func TestTheCommandMeasuresProcessesAndFillsThePage(t *testing.T) {
	lab.Need(t, "haproxy", "apt-get install haproxy")
	t.Parallel()
	manual, err := os.ReadFile("../../../docs/lost-requests.md")
	require.NoError(t, err)
	page, cells := filepath.Join(t.TempDir(), "page.md"), filepath.Join(t.TempDir(), "cells.json")
	require.NoError(t, os.WriteFile(page, manual, 0o600))

	require.NoError(t, gray.Main([]string{
		"-rows", "Fails", "-clients", " keep-alive", "-warm-up", "1s", "-fault", "2s", "-page", page, "-json", cells,
	}, columns()))

	filled, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(filled), "| One replica fails every request (2 s) | keep-alive |")
	assert.Contains(t, string(filled), "## The method")
	encoded, err := os.ReadFile(cells)
	require.NoError(t, err)
	var results []gray.Result
	require.NoError(t, json.Unmarshal(encoded, &results))
	require.Len(t, results, 3)
	for _, result := range results {
		assert.Equal(t, 160, result.Sent, result.Column)
		assert.Positive(t, result.Lost, result.Column)
		assert.Less(t, result.Lost, result.Sent, result.Column)
	}
}

func TestTheCommandNamesAMistakeBeforeItRuns(t *testing.T) {
	for want, args := range map[string][]string{
		`"fials" is none of these: fails, flaky`: {"-rows", "fials"},
		"none of those columns applies":          {"-columns", "haproxy", "-clients", "grpc"},
		"has no place for the table":             {"-page", "doc.go"},
		"-warm-up must be at least 1s":           {"-warm-up", "0"},
		"-chart needs -json":                     {"-chart", "chart.svg"},
		"to choose rows, use -rows":              {"fails"},
	} {
		assert.ErrorContains(t, gray.Main(args, columns()), want)
	}
}
