package sqlprobe

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/health/health/checkkit"
)

func TestEachFindingHasItsStep(t *testing.T) {
	var (
		wrong   = wrongAnswerError("query gave false", "wrong answer")
		noTable = queryError("q", errors.New("Error 1146 (42S02): no such table"), server)
		denied  = queryError("q", errors.New("Error 1045 (28000): access denied"), server)
		ended   = queryError("q", io.EOF, unknownEngine)
		strange = queryError("q", errors.New("strange"), unknownEngine)
	)
	for name, test := range map[string]struct {
		finding
		want step
	}{
		"the right answer":                    {finding{}, pass},
		"the right answer after a sweep":      {finding{tainted: true}, compareWithNew},
		"silence":                             {finding{err: checkkit.ErrNoAnswer, others: true, dropped: true}, report},
		"a wrong answer":                      {finding{err: wrong}, compareWithNew},
		"a server's error":                    {finding{err: noTable}, compareWithNew},
		"a wrong answer from the data's home": {finding{err: wrong, keep: true, others: true}, report},
		"an old connection has ended":         {finding{err: ended, others: true, worked: true}, askNext},
		"it keeps ending":                     {finding{err: ended, others: true}, report},
		"the last connection has ended":       {finding{err: ended, worked: true}, report},
		"a new connection has ended":          {finding{err: ended, others: true, worked: true, isNew: true}, report},
		"an unknown error":                    {finding{err: strange, others: true}, report},
		"an unknown error, and it is dropped": {finding{err: strange, others: true, dropped: true}, askNext},
		"a server's driver has no code":       {finding{err: strange, others: true, engine: server}, askNext},
		"a refused login is not repeated":     {finding{err: denied, others: true, dropped: true}, report},
		"a refused login beside open ones":    {finding{err: denied, others: true, dropped: true, isNew: true}, watchOthers},
	} {
		assert.Equal(t, test.want, decide(test.finding), name)
	}
}
