package workflow

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/tty"
)

// Format is a way to draw a graph.
type Format int

// The formats of [Workflow.Draw].
const (
	// Tree is text, with each dependent under its group or under one that it waits for.
	Tree Format = iota
	// ColorTree is Tree with a terminal's colours.
	ColorTree
	// Mermaid is a flowchart, which GitHub and GitLab show inside Markdown.
	Mermaid
	// DOT is for Graphviz.
	DOT
)

// Draw returns a picture of the graph, with the state of each dependent that is among
// the outcomes, as in [Workflow.GraphFor]. Names and reasons stay text, whatever characters they have.
func (w *Workflow[P]) Draw(format Format, outcomes ...Outcome) string {
	d := &drawing{vertices: w.GraphFor(outcomes...), index: map[string]int{}, members: map[string][]int{}, outcomes: map[string]Outcome{}}
	for i, v := range d.vertices {
		d.index[v.Name], d.members[v.Parent] = i, append(d.members[v.Parent], i)
	}
	for _, o := range outcomes {
		d.outcomes[o.Name] = o
	}
	switch format {
	case Mermaid:
		d.mermaid()
	case DOT:
		d.dot(w.name)
	default:
		d.tree(w.name, format == ColorTree)
	}
	return d.String()
}

type drawing struct {
	strings.Builder
	vertices []Vertex
	index    map[string]int
	members  map[string][]int // by group; "" has the top level
	outcomes map[string]Outcome
}

func (d *drawing) line(depth int, format string, args ...any) {
	fmt.Fprintf(d, strings.Repeat("  ", depth)+format+"\n", args...)
}

type edgeStyle struct {
	tag, mermaid, dot string
	targets           func(Vertex) []string
}

var edgeStyles = []edgeStyle{
	{"dependsOn", "-->", "", func(v Vertex) []string { return v.DependsOn }},
	{"uses", "-. uses .->", `style=dashed label="uses"`, func(v Vertex) []string { return v.Uses }},
	{"after", "-. after .-o", `style=dotted arrowhead=odot label="after"`, func(v Vertex) []string { return v.After }},
}

var stateStyles = map[State]struct {
	terminal tty.Colour
	fill     string
}{
	Ready: {tty.Green, "#c8e6c9"}, Waiting: {tty.Yellow, "#fff3b0"}, Removing: {tty.Yellow, "#ffe0b2"},
	Failed: {tty.Red, "#ffcdd2"}, Held: {tty.Cyan, "#bbdefb"}, Blocked: {tty.Faint, "#e0e0e0"}, Absent: {tty.Faint, "#fafafa"},
}

func (d *drawing) isGroup(v Vertex) bool { return len(d.members[v.Name]) > 0 }

// what gives a vertex as "Deployment", "Set of Service" or "Task, conditional".
func (v Vertex) what() string {
	what := v.Type
	if v.Type == "Object" {
		what = v.Kind
	} else if v.Kind != "" {
		what += " of " + v.Kind
	}
	if v.Conditional {
		what += ", conditional"
	}
	return what
}

func (d *drawing) state(v Vertex, limit int) string {
	o := d.outcomes[v.Name]
	state := string(o.State)
	if o.Unknown {
		state = "Unknown"
	}
	if o.Reason != "" {
		state += ": " + report.Clip(o.Reason, limit)
	}
	return state
}

// label returns the lines of a vertex's box, escaped and joined.
func (d *drawing) label(v Vertex, escape func(string) string, lineBreak string) string {
	const reasonInABox = 80
	if d.isGroup(v) {
		label := v.Name
		if v.Type == "Each" {
			label += " (each item)"
		}
		if v.Conditional {
			label += " (conditional)"
		}
		if o := d.outcomes[v.Name]; o.State != "" && !o.Settled {
			label += " " + d.state(v, reasonInABox)
		}
		return escape(tty.Line(label))
	}
	lines := slices.DeleteFunc([]string{v.Name, v.what(), d.state(v, reasonInABox)}, func(line string) bool { return line == "" })
	for i, line := range lines {
		lines[i] = escape(tty.Line(line))
	}
	return strings.Join(lines, lineBreak)
}

func (d *drawing) tree(title string, coloured bool) {
	below := map[string][]int{}
	for i, v := range d.vertices {
		targets, parent := slices.Concat(v.DependsOn, v.Uses, v.After), v.Parent
		if at := slices.IndexFunc(targets, func(name string) bool { return d.vertices[d.index[name]].Parent == v.Parent }); at >= 0 {
			parent = targets[at]
		}
		below[parent] = append(below[parent], i)
	}
	var branch func(parent, indent string)
	branch = func(parent, indent string) {
		for n, i := range below[parent] {
			fork, trunk := "├── ", "│   "
			if n == len(below[parent])-1 {
				fork, trunk = "└── ", "    "
			}
			d.line(0, "%s", indent+fork+d.leaf(d.vertices[i], coloured))
			branch(d.vertices[i].Name, indent+trunk)
		}
	}
	d.line(0, "%s", title)
	branch("", "")
}

func (d *drawing) leaf(v Vertex, coloured bool) string {
	about := []string{v.what()}
	for _, style := range edgeStyles {
		if targets := style.targets(v); len(targets) > 0 {
			about = append(about, style.tag+" "+strings.Join(targets, ", "))
		}
	}
	leaf := tty.Line(v.Name + " (" + strings.Join(about, "; ") + ")")
	if state := d.state(v, report.MaxReasonBytes); state != "" {
		var colour tty.Colour
		if coloured {
			colour = stateStyles[d.outcomes[v.Name].State].terminal
		}
		leaf += "  " + colour.Paint(state)
	}
	return leaf
}

// edges calls draw for each edge, which points the way that work goes.
func (d *drawing) edges(draw func(from, to int, style edgeStyle)) {
	for to, v := range d.vertices {
		for _, style := range edgeStyles {
			for _, target := range style.targets(v) {
				draw(d.index[target], to, style)
			}
		}
	}
}

func (d *drawing) mermaid() {
	var boxes func(group string, depth int)
	boxes = func(group string, depth int) {
		for _, i := range d.members[group] {
			v := d.vertices[i]
			label := d.label(v, mermaidText, "<br/>")
			if d.isGroup(v) {
				d.line(depth, `subgraph n%d ["%s"]`, i, label)
				boxes(v.Name, depth+1)
				d.line(depth, "end")
			} else {
				d.line(depth, `n%d["%s"]`, i, label)
			}
		}
	}
	d.line(0, "flowchart TD")
	boxes("", 1)
	d.edges(func(from, to int, style edgeStyle) { d.line(1, "n%d %s n%d", from, style.mermaid, to) })
	for i, v := range d.vertices {
		if fill := stateStyles[d.outcomes[v.Name].State].fill; fill != "" {
			d.line(1, "style n%d fill:%s,color:#000", i, fill)
		}
	}
}

// mermaidText leaves only harmless characters as they are: a quoted label is still
// read as HTML and Markdown, and searched for icons, formulas and a direction.
func mermaidText(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" ,./-", r) {
			safe.WriteRune(r)
		} else {
			fmt.Fprintf(&safe, "#%d;", r)
		}
	}
	return strings.ReplaceAll(safe.String(), "direction ", "direction#32;")
}

var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace

func (d *drawing) dot(title string) {
	var boxes func(group string, depth int)
	boxes = func(group string, depth int) {
		for _, i := range d.members[group] {
			v := d.vertices[i]
			label := d.label(v, dotText, `\n`)
			if d.isGroup(v) {
				d.line(depth, "subgraph cluster_%d {", i)
				d.line(depth+1, `label="%s"`, label)
				d.line(depth+1, "n%d [shape=point style=invis]", i) // an edge must end at a node
				boxes(v.Name, depth+1)
				d.line(depth, "}")
			} else {
				d.line(depth, `n%d [label="%s" fillcolor="%s"]`, i, label, cmp.Or(stateStyles[d.outcomes[v.Name].State].fill, "white"))
			}
		}
	}
	d.line(0, "digraph %q {", title)
	d.line(1, "compound=true")
	d.line(1, `node [shape=box style="rounded,filled"]`)
	boxes("", 1)
	d.edges(func(from, to int, style edgeStyle) {
		attributes := style.dot
		if d.isGroup(d.vertices[from]) {
			attributes += fmt.Sprintf(" ltail=cluster_%d", from)
		}
		if d.isGroup(d.vertices[to]) {
			attributes += fmt.Sprintf(" lhead=cluster_%d", to)
		}
		if attributes != "" {
			attributes = " [" + strings.TrimSpace(attributes) + "]"
		}
		d.line(1, "n%d -> n%d%s", from, to, attributes)
	})
	d.line(0, "}")
}
