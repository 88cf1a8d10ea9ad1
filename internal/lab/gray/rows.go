package gray

import "time"

// These describe the fleet and its ordinary load.
const (
	replicas     = 4
	handlerTime  = 20 * time.Millisecond
	ordinaryRate = 20 * replicas // This is in requests a second, as all rates are.

	// capacity is the rate that a fleet can serve if each replica does one thing at a time.
	capacity = replicas * int(time.Second/handlerTime)
)

// A Row is something that goes wrong.
type Row struct {
	Name  string // This names it on the command line.
	Title string

	// Begin starts the fault, and must not block.
	Begin func(*Fleet)

	Headline   bool // The fault lasts for ten minutes in the full table.
	ShowsMove  bool // The table says when the first replica's clients had gone.
	OneAtATime bool // Each replica has one worker, and so a limited capacity.
	TwoTiers   bool // The clients call healthy front ends, which call the fleet over gRPC.
	Bodies     bool // HTTP requests have a body that the client cannot send twice.

	// OnlyClient is for a row in which the kind of client is beside the point. Empty means every kind.
	OnlyClient Client

	// These are the rates before and during the fault. Zero means the ordinary one.
	RateBefore, Rate int
}

// Rows returns the rows of the table, in order.
func Rows() []Row {
	return []Row{
		{
			Name: "fails", Title: "One replica fails every request", Begin: inOne(Fault{FailShare: 1}),
			Headline: true, ShowsMove: true,
		},
		{Name: "flaky", Title: "One fails 30% of them", Begin: inOne(Fault{FailShare: 0.3})},
		{Name: "slow", Title: "One is twenty times slower", Begin: inOne(Fault{Slowdown: 20})},
		{Name: "hangs", Title: "One hangs", Begin: inOne(Fault{Hangs: true})},
		{Name: "database", Title: "One loses its database", Begin: inOne(Fault{NoDatabase: true})},
		{Name: "maintenance", Title: "One is in maintenance", Begin: (*Fleet).OrderMaintenance, ShowsMove: true},
		{
			Name: "bodies", Title: "One is in maintenance, and requests have bodies", Begin: (*Fleet).OrderMaintenance,
			ShowsMove: true, Bodies: true,
		},
		{Name: "outage", Title: "All lose the database, which half of the requests need", Begin: inAll(Fault{NoDatabase: true})},
		{
			Name: "overload", Title: "The load is 120% of the capacity", Begin: inAll(Fault{}),
			OneAtATime: true, Rate: capacity * 12 / 10,
		},
		{Name: "restart", Title: "A rolling restart", Begin: rollOut(Fault{})},
		{
			Name: "busy", Title: "One is twenty times slower, at 90% of the capacity", Begin: inOne(Fault{Slowdown: 20}),
			OneAtATime: true, RateBefore: capacity * 9 / 10, Rate: capacity * 9 / 10,
		},
		{Name: "build", Title: "A build that fails every request is rolled out", Begin: rollOut(Fault{FailShare: 1})},
		{
			Name: "tiers", Title: "Two tiers, and one back end fails every call", Begin: inOne(Fault{FailShare: 1}),
			Headline: true, TwoTiers: true, OnlyClient: KeepAlive,
		},
	}
}

func inOne(fault Fault) func(*Fleet) {
	return func(f *Fleet) { f.first.process.SetFault(fault) }
}

func inAll(fault Fault) func(*Fleet) {
	return func(f *Fleet) {
		for _, p := range f.listPods() {
			p.process.SetFault(fault)
		}
	}
}

func rollOut(fault Fault) func(*Fleet) {
	return func(f *Fleet) { f.RollOut("v2", fault) }
}
