package gray_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab/gray"
)

func TestTheChartAndTheREADMEShowTheMeasuredCells(t *testing.T) {
	results, err := gray.ReadResults("../../../docs/lost-requests.json")
	require.NoError(t, err)
	chart, err := os.ReadFile("../../../docs/lost-requests.svg")
	require.NoError(t, err)
	assert.Equal(t, gray.Chart(results), string(chart), "draw it again with -chart")

	readme, err := os.ReadFile("../../../README.md")
	require.NoError(t, err)
	for row, client := range map[string]gray.Client{"fails": gray.KeepAlive, "build": gray.KeepAlive, "outage": gray.NewConnections} {
		lost := map[string]float64{}
		for _, result := range results {
			if result.Row == row && result.Client == client {
				lost[result.Column] = 100 * float64(result.Lost) / float64(result.Sent)
			}
		}
		cells := fmt.Sprintf("| %.1f%% | %.1f%% | **%.1f%%** |", lost[gray.NoCheck().Name], lost["alexliesenfeld"], lost[gray.Us().Name])
		assert.Contains(t, string(readme), cells, row)
	}
}
