package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

var charted = []measure{"unchanged/cpu", "interval/cpu", "whole/cpu", "create/heap", "create/time", "create/requests", "far/one", "far/set"}

// The background is the page's, so each colour has a contrast of 4:1 on white and on near-black.
const (
	grey  = "#757d87"
	green = "#238a4a"
)

const (
	panelWidth, panelHeight = 450, 220
	labelWidth, longestBar  = 180, 195
	barPitch                = 22
)

// chart draws a panel of bars for each of the main rows, as SVG. A line under a bar spans its samples.
func (r *results) chart() string {
	var body strings.Builder
	var rows []row
	for _, t := range r.tables() {
		rows = append(rows, t.rows...)
	}
	panels := 0
	for _, m := range charted {
		if len(r.Samples[m]) > 0 {
			w := rows[slices.IndexFunc(rows, func(w row) bool { return w.measure == m })]
			body.WriteString(r.panel(w, panels%2*panelWidth+10, panels/2*panelHeight+20))
			panels++
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="%s">
<title>Espalier and its peers. Shorter bars are better.</title>
%s</svg>
`, 2*panelWidth, (panels+1)/2*panelHeight, grey, &body)
}

func (r *results) panel(w row, left, y int) string {
	var svg strings.Builder
	var most float64
	for _, s := range r.Samples[w.measure] {
		most = max(most, slices.Max(s))
	}
	start := float64(left + labelWidth)
	x := func(value float64) float64 { return start + max(1, longestBar*value/most) }
	fmt.Fprintf(&svg, `<text x="%d" y="%d" font-size="14" font-weight="bold">%s</text>`+"\n", left, y, html.EscapeString(w.title))
	for _, c := range contenders {
		s := r.Samples[w.measure][c]
		if len(s) == 0 {
			continue
		}
		y += barPitch
		colour := grey
		if c.isEspalier() {
			colour = green
		}
		fmt.Fprintf(&svg, `<g fill="%s"><text x="%d" y="%d">%s</text>`, colour, left, y, titles[c])
		fmt.Fprintf(&svg, `<rect x="%.0f" y="%d" width="%.1f" height="11"/>`, start, y-11, x(s.median())-start)
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="2"/>`, x(slices.Min(s)), y+2, x(slices.Max(s))-x(slices.Min(s)))
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s</text></g>`+"\n", x(s.median())+6, y-1, w.unit.format(s.median()))
	}
	return svg.String()
}
