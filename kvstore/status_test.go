package kvstore

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichServersSendProgressAheadOfEvents(t *testing.T) {
	for version, want := range map[string]bool{
		"3.3.27": true, "3.4.30": true, "3.4.31": false, "3.5.0": true, "3.5.12": true, "3.5.13": false,
		"3.6.0-rc.1": false, "4.5.0": false, "": false,
	} {
		assert.Equal(t, want, progressOvertakes(version), version)
	}
}
