package main

import "fmt"

// A table has the rows of one topic, and a column for each contender that takes part in it.
type table struct {
	title string
	rows  []row
}

type row struct {
	title   string
	measure measure
	unit    unit
	target  target
}

// A target bounds Espalier's median. The zero value is none.
type target struct {
	text  string
	limit float64
	// against, if set, makes the limit one on the ratio to each of these.
	against []contender
	always  bool // it bounds every sample
	lean    bool // it is for Espalier with the lean cache
}

func (r *results) tables() []table {
	silent := target{text: "0", always: true}
	tenfold := target{text: "≤ 12×", limit: 12}
	ratio := func(text string, limit float64, against ...contender) target {
		return target{text: text, limit: limit, against: against}
	}
	size := func(full int) string { return number(float64(full / r.Shrink)) }
	create := func(what string) string { return fmt.Sprintf("%s new primaries: %s", size(manyPrimaries), what) }
	return []table{{"Passes", []row{
		{"Unchanged pass: requests", "unchanged/requests", count, silent},
		{"Unchanged pass: CPU", "unchanged/cpu", seconds, ratio("≤ 0.035×", 0.035, careful, stripped)},
		{"Unchanged pass: allocations", "unchanged/allocations", count, target{text: "≤ 40", limit: 40}},
		{"Unchanged pass: server's CPU", "unchanged/server", seconds, target{}},
		{"Interval pass: requests", "interval/requests", count, silent},
		{"Interval pass: CPU", "interval/cpu", seconds, ratio("≤ 1/3", 1.0/3, careful, stripped)},
		{"Interval pass: allocations", "interval/allocations", count, target{}},
		{"A whole restart: CPU each", "whole/cpu", seconds, ratio("≤ 1.2×", 1.2, careful, stripped)},
		{"Of that, filling the caches", "sync/cpu", seconds, target{}},
		{"Of that, the first pass", "restart/cpu", seconds, target{}},
		{"First pass: requests", "restart/requests", count, silent},
		{"First pass: allocations", "restart/allocations", count, target{}},
		{"Memos for each dependent", "memos/heap", bytes, target{text: "≤ 512 B", limit: 512}},
	}}, {"Creation and memory", []row{
		{create("requests each"), "create/requests", count, target{text: "≤ 8.2", limit: 8.2}},
		{create("Events each"), "create/events", count, target{}},
		{create("time"), "create/time", seconds, ratio("≤ 1.01×", 1.01, apply)},
		{create("CPU each"), "create/cpu", seconds, target{}},
		{create("server's CPU each"), "create/server", seconds, target{}},
		{create("heap"), "create/heap", bytes, target{text: "lean ≤ 0.8×", limit: 0.8, against: []contender{careful, stripped}, lean: true}},
		{"Each of three shards: heap", "shards/heap", bytes, target{}},
		{"That, over one process's", "shards/share", times, target{text: "≤ 0.45×", limit: 0.45, always: true}},
		{"Each of three shards: requests for a new primary", "shards/requests", count, target{}},
	}}, {"With 20 ms to the API server", []row{
		{"20 ms away: one new primary", "far/one", seconds, ratio("≤ 0.6×", 0.6, inTurn...)},
		{"20 ms away: a set of " + size(setSize), "far/set", seconds, ratio("≤ 0.2×", 0.2, inTurn...)},
	}}, {"A restart over " + size(largeFleet) + " primaries", []row{
		{"Requests", "large/requests", count, silent},
		{"Time to the first pass", "large/listing", seconds, target{}},
		{"Time to silence", "large/time", seconds, target{}},
		{"CPU", "large/cpu", seconds, target{}},
		{"Server's CPU", "large/server", seconds, target{}},
		{"Heap", "large/heap", bytes, target{}},
		{"Most resident memory", "large/peak", bytes, target{}},
	}}, {"Growth", []row{
		{"Slow graph: time over the critical path", "slow/ratio", times, target{text: "≤ 1.25×", limit: 1.25}},
		{"10× primaries: time", "primaries/time", times, tenfold},
		{"10× primaries: CPU", "primaries/cpu", times, tenfold},
		{"10× primaries: heap", "primaries/heap", times, tenfold},
		{"10× dependents: time", "dependents/time", times, tenfold},
		{"10× dependents: CPU", "dependents/cpu", times, tenfold},
		{"10× dependents: heap", "dependents/heap", times, tenfold},
		{"10× dependents: interval pass", "dependents/interval", times, tenfold},
		{"10× items: time", "items/time", times, tenfold},
		{"10× items: CPU", "items/cpu", times, tenfold},
		{"10× items: heap", "items/heap", times, tenfold},
		{"10× items: interval pass", "items/interval", times, tenfold},
		{"10× items of an Each: CPU", "pools/cpu", times, tenfold},
		{"10× items of an Each: heap", "pools/heap", times, tenfold},
		{"10× items of an Each: interval pass", "pools/interval", times, tenfold},
		{"Executor: a node that ends at once", "executor/inline", seconds, target{text: "≤ 2 µs", limit: 2e-6}},
		{"Executor: a node that is run", "executor/goroutine", seconds, target{text: "≤ 2 µs", limit: 2e-6}},
		{"`Build` of 1,000 nodes", "executor/build", seconds, target{text: "≤ 1 s", limit: 1}},
	}}, {"Matching", []row{
		{"Matching cases that end right", "matching/right", score, target{}},
		{"Of those, in silence", "matching/silent", score, target{}},
	}}}
}
