package main

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// markdown returns the tables and the notes.
func (r *results) markdown() string {
	var text strings.Builder
	if r.Shrink > 1 {
		fmt.Fprintf(&text, "A trial with sizes divided by %d. The targets are for the full sizes.\n\n", r.Shrink)
	}
	for _, t := range r.tables() {
		r.write(&text, t)
	}
	for _, topic := range slices.Sorted(maps.Keys(r.Notes)) {
		fmt.Fprintf(&text, "- %s\n", r.Notes[topic])
	}
	return text.String()
}

// write leaves out the rows and columns that were not measured.
func (r *results) write(text *strings.Builder, t table) {
	line := func(cells ...string) { fmt.Fprintf(text, "| %s |\n", strings.Join(cells, " | ")) }
	rows := slices.DeleteFunc(t.rows, func(w row) bool { return len(r.Samples[w.measure]) == 0 })
	if len(rows) == 0 {
		return
	}
	columns := slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool {
		return !slices.ContainsFunc(rows, func(w row) bool { return len(r.Samples[w.measure][c]) > 0 })
	})
	head := []string{"Measure", "Target", "Result"}
	for _, c := range columns {
		head = append(head, titles[c])
	}
	fmt.Fprintf(text, "### %s\n\n", t.title)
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
}

func (r *results) verdict(w row) string {
	t, ours := w.target, r.Samples[w.measure][espalier]
	if t.lean {
		ours = r.Samples[w.measure][lean]
	}
	judge := func(value float64) string {
		if value <= t.limit {
			return "met"
		}
		return "**missed**"
	}
	switch {
	case t.text == "":
		return ""
	case len(ours) == 0:
		return "not measured"
	case t.always:
		return judge(slices.Max(ours))
	case t.against == nil:
		return judge(ours.median())
	}
	var verdicts []string
	for _, peer := range t.against {
		if theirs := r.Samples[w.measure][peer]; len(theirs) > 0 {
			ratio := ours.median() / theirs.median()
			verdicts = append(verdicts, fmt.Sprintf("%s: %s %s", judge(ratio), times.format(ratio), peer))
		}
	}
	return cmp.Or(strings.Join(verdicts, "; "), "not measured")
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
