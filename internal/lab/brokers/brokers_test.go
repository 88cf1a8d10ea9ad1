package brokers_test

import (
	"flag"
	"io"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/health/health/internal/lab"
	"github.com/health/health/internal/lab/brokers"
)

var full = flag.Bool("full", false, "let the silent outage outlast MaxStep, and measure the table of lost messages")

type startFunc func(*testing.T, brokers.Limits) brokers.Broker

// sideBySide runs subtests at once. t.Parallel would run only one for each core, and these mostly wait.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func jetStream(style brokers.Style) startFunc {
	return func(t *testing.T, limits brokers.Limits) brokers.Broker {
		broker, err := brokers.StartJetStream(t.Context(), lab.Listen, style, limits)
		require.NoError(t, err)
		return broker
	}
}

func TestTheRecipesLoseNoMessageOnRealBrokers(t *testing.T) {
	lab.Slow(t)
	sideBySide(t, map[string]func(*testing.T){
		"JetStream by pulling":  func(t *testing.T) { playAll(t, jetStream(brokers.Pulling)) },
		"JetStream by callback": func(t *testing.T) { playAll(t, jetStream(brokers.Callback)) },
		"Kafka":                 func(t *testing.T) { playAll(t, startKafka) },
		"PostgreSQL": func(t *testing.T) {
			shared := lab.StartPostgres(t)
			playAll(t, func(t *testing.T, limits brokers.Limits) brokers.Broker {
				if strings.HasSuffix(t.Name(), "broker_restarts") {
					return startPostgresQueue(t, lab.StartPostgres(t), limits)
				}
				return startPostgresQueue(t, shared, limits)
			})
		},
	})
}

func playAll(t *testing.T, start startFunc) {
	const deadline = 6 * time.Second
	silence := 2*deadline + time.Second
	if *full {
		silence = 6 * time.Minute
	}
	play := func(t *testing.T, scene brokers.Scene, deliveries int) (brokers.Result, brokers.Broker) {
		limits := brokers.Limits{Deliveries: deliveries, Deadline: deadline}
		broker := start(t, limits)
		t.Cleanup(broker.Close)
		quickDrain := map[string]string{"HEALTH_KILL_AFTER": "10s"}
		result, err := brokers.Stage{Broker: broker, Limits: limits, Ports: lab.Listen, Log: t.Output(), Variables: quickDrain}.Play(scene)
		require.NoError(t, err)
		t.Logf("%+v", result)
		return result, broker
	}
	losesNothing := func(scene brokers.Scene) func(*testing.T) {
		return func(t *testing.T) {
			result, _ := play(t, scene, 5)
			assert.Zero(t, result.Lost)
		}
	}
	// A message has only one delivery here, so any that fails or expires is lost.
	failsNothing := func(scene brokers.Scene, length time.Duration) func(*testing.T) {
		return func(t *testing.T) {
			result, broker := play(t, scene, 1)
			assert.Zero(t, result.Lost)
			assert.Equal(t, 3, result.Sessions)
			if k, isKafka := broker.(*kafka); isKafka {
				const timeToForm = 10 * time.Second
				assert.False(t, k.hasRebalancedBetween(timeToForm, length))
			}
		}
	}

	sideBySide(t, map[string]func(*testing.T){
		"a short outage":      failsNothing(brokers.Outage(2*time.Second), 2*time.Second),
		"a silent outage":     failsNothing(brokers.SilentOutage(silence), silence),
		"the broker restarts": losesNothing(brokers.BrokerRestart()),
		"bad messages":        losesNothing(brokers.Backlog(500, 100)),
		"a rolling restart":   losesNothing(brokers.RollingRestart()),
		"a broken replica": func(t *testing.T) {
			// The scene fails unless the replica rests. Until then it may be given the same message several times.
			result, broker := play(t, brokers.BrokenReplica(0), 20)
			if k, isKafka := broker.(*kafka); isKafka {
				assert.GreaterOrEqual(t, k.failedMessages(t, result.Lost), result.Lost, "what has failed is set aside")
			} else {
				assert.Zero(t, result.Lost)
			}
		},
	})
}

func TestADeadConsumerShowsOnARealBroker(t *testing.T) {
	lab.Slow(t)
	tests := map[string]func(*testing.T){}
	for name, style := range map[string]brokers.Style{"pulling": brokers.Pulling, "callback": brokers.Callback} {
		tests[name] = func(t *testing.T) {
			limits := brokers.Limits{Deliveries: 5, Deadline: 3 * time.Second}
			broker := jetStream(style)(t, limits)
			defer broker.Close()
			stage := brokers.Stage{Broker: broker, Limits: limits, Ports: lab.Listen, Log: t.Output()}
			stage.Variables = map[string]string{"HEALTH_KILL_AFTER": "3s"}
			result, err := stage.Play(brokers.DeadConsumer(0))
			require.NoError(t, err)
			assert.Less(t, result.ShownAfter, time.Minute)
			assert.Zero(t, result.Lost)
		}
	}
	sideBySide(t, tests)
}

func TestTheTableShowsWhatAPlainConsumerLoses(t *testing.T) {
	if !*full {
		t.Skip("it takes two minutes: pass -full")
	}
	table, err := brokers.Table(t.Context(), time.Minute, io.Discard)
	require.NoError(t, err)
	t.Log("\n" + table)
	assert.Regexp(t, `is down \(2 s\) \| [1-9]\d* of \d+ lost[^|]*\| 0 of`, table)
	assert.Regexp(t, `is silent \(60 s\) \| [1-9]\d* of \d+ lost[^|]*\| 0 of`, table)
}

func TestTheManualShowsTheRecipesThatAreTested(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return strings.ReplaceAll(string(text), "\r", "")
	}
	code := read("recipes.go") + read("kafka_test.go") + read("broker.go")
	blocks := regexp.MustCompile("(?s)```(?:go brokers|sql)\n(.*?)\n```").FindAllStringSubmatch(read("../../../docs/consumers.md"), -1)
	require.Len(t, blocks, 6)
	for _, block := range blocks {
		assert.Contains(t, code, block[1])
	}
}
