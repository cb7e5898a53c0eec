package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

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
	// against, if set, makes the limit one on the ratio to the lowest median among these.
	against []contender
}

func (r *results) rows() []row {
	silent := target{text: "0"}
	tenfold := target{text: "≤ 12×", limit: 12}
	onCareful := func(text string, limit float64) target { return target{text + " careful", limit, []contender{careful}} }
	n := manyPrimaries / r.Shrink
	create := func(what string) string { return fmt.Sprintf("%s new primaries: %s", number(float64(n)), what) }
	return []row{
		{"Unchanged pass: requests", "unchanged/requests", count, silent},
		{"Unchanged pass: CPU", "unchanged/cpu", seconds, onCareful("≤ 1/10 of", 1.0/10)},
		{"Unchanged pass: allocations", "unchanged/allocations", count, target{text: "≤ 40", limit: 40}},
		{"Unchanged pass: server's CPU", "unchanged/server", seconds, target{}},
		{"Interval pass: requests", "interval/requests", count, silent},
		{"Interval pass: CPU", "interval/cpu", seconds, onCareful("≤ 1/3 of", 1.0/3)},
		{"Interval pass: allocations", "interval/allocations", count, target{}},
		{"First pass after a restart: requests", "restart/requests", count, silent},
		{"First pass after a restart: CPU", "restart/cpu", seconds, onCareful("≤", 1)},
		{"First pass after a restart: allocations", "restart/allocations", count, target{}},
		{"Filling the caches before it: CPU each", "sync/cpu", seconds, target{}},
		{create("requests each"), "create/requests", count, target{text: "≤ 8.2", limit: 8.2}},
		{create("Events each"), "create/events", count, target{}},
		{create("time"), "create/time", seconds, target{"≤ 1/1.8 of apply, 4 workers", 1 / 1.8, []contender{stockApply}}},
		{create("time"), "create/time", seconds, target{"≤ 1.25× the fastest peer", 1.25, contenders[1:]}},
		{create("CPU each"), "create/cpu", seconds, target{}},
		{create("server's CPU each"), "create/server", seconds, target{}},
		{create("heap"), "create/heap", bytes, onCareful("≤ 1.15×", 1.15)},
		{"Memos for each dependent", "memos/heap", bytes, target{text: "≤ 512 B", limit: 512}},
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
		{"Executor: a node on a goroutine", "executor/goroutine", seconds, target{text: "≤ 2 µs", limit: 2e-6}},
		{"`Build` of 1,000 nodes", "executor/build", seconds, target{text: "≤ 1 s", limit: 1}},
		{"Matching cases that end right", "matching/right", score, target{}},
		{"Of those, in silence", "matching/silent", score, target{}},
	}
}

// markdown returns the table, without the rows and columns that were not measured, and the notes.
func (r *results) markdown() string {
	var text strings.Builder
	line := func(cells ...string) { fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | ")) }
	rows := slices.DeleteFunc(r.rows(), func(w row) bool { return len(r.Samples[w.measure]) == 0 })
	columns := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		return !slices.ContainsFunc(rows, func(w row) bool { return len(r.Samples[w.measure][c]) > 0 })
	})
	if r.Shrink > 1 {
		fmt.Fprintf(&text, "A trial with sizes divided by %d. The targets are for the full sizes.\n\n", r.Shrink)
	}
	head := []string{"Measure", "Target", "Result"}
	for _, c := range columns {
		head = append(head, titles[c])
	}
	line(head...)
	line(slices.Repeat([]string{"---"}, len(head))...)
	for _, w := range rows {
		cells := []string{w.title, w.target.text, r.verdict(w)}
		for _, c := range columns {
			cells = append(cells, r.cell(w, c))
		}
		line(cells...)
	}
	text.WriteString("\n")
	for _, topic := range slices.Sorted(maps.Keys(r.Notes)) {
		fmt.Fprintf(&text, "- %s\n", r.Notes[topic])
	}
	return text.String()
}

func (r *results) verdict(w row) string {
	if w.target.text == "" {
		return ""
	}
	ours, peer := r.Samples[w.measure][espalier], r.lowest(w.measure, w.target.against...)
	if len(ours) == 0 || w.target.against != nil && peer == "" {
		return "not measured"
	}
	value, ratio := ours.median(), ""
	if peer != "" {
		value /= r.Samples[w.measure][peer].median()
		ratio = ": " + times.format(value)
	} else if w.target.limit == 0 {
		value = slices.Max(ours) // one request in any sample breaks the silence
	}
	if value <= w.target.limit {
		return "met" + ratio
	}
	return "**missed**" + ratio
}

// cell reads "median (least–most, n=samples)". A peer's adds its ratio to Espalier's median.
func (r *results) cell(w row, c contender) string {
	s, ours := r.Samples[w.measure][c], r.Samples[w.measure][espalier]
	if len(s) == 0 {
		return ""
	}
	text := w.unit.format(s.median())
	if w.unit == score {
		return text
	}
	scale, _ := w.unit.scale(s.median())
	if least, most := number(slices.Min(s)/scale), number(slices.Max(s)/scale); least != most {
		text += fmt.Sprintf(" (%s–%s, n=%d)", least, most, len(s))
	} else {
		text += fmt.Sprintf(" (n=%d)", len(s))
	}
	if c != espalier && len(ours) > 0 && ours.median() > 0 && s.median() > 0 {
		text += " " + times.format(s.median()/ours.median())
	}
	return text
}

type unit int

const (
	count unit = iota
	score      // a count that has no spread
	times
	seconds
	bytes
)

// scale returns the divisor and the suffix that suit a value.
func (u unit) scale(value float64) (float64, string) {
	size, suffixes := 1.0, []string{""}
	switch u {
	case times:
		suffixes = []string{"×"}
	case seconds:
		size, suffixes = 1e-9, []string{" ns", " µs", " ms", " s"}
	case bytes:
		suffixes = []string{" B", " kB", " MB"}
	}
	for len(suffixes) > 1 && value >= 1000*size {
		size, suffixes = 1000*size, suffixes[1:]
	}
	return size, suffixes[0]
}

func (u unit) format(value float64) string {
	if value == 0 {
		return "0"
	}
	scale, suffix := u.scale(value)
	return number(value/scale) + suffix
}

// number keeps three significant digits, or all of the whole part.
func number(value float64) string {
	if whole := int(math.Round(value)); whole >= 1000 {
		return fmt.Sprintf("%d,%03d", whole/1000, whole%1000)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
