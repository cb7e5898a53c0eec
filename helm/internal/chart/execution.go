package chart

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"helm.sh/helm/v4/pkg/chart/common"
)

// An execution is one run of Helm's engine. It follows the reports of the rewritten templates.
type execution struct {
	*job
	ctx      context.Context
	deadline time.Time
	written  int
	failure  error // of one of our functions; the engine would flatten it into text

	file   string
	frames []*frame          // the file, and then each include or tpl that is under way
	spans  map[string][]span // of each file's output

	store  store
	used   map[string]bool   // keys of the store
	dirty  string            // a key whose value was made or dropped; the output then may not be final
	lost   map[string]bool   // keys to drop afterwards
	hashed map[string]string // the text behind each checksum, for Recover
}

// A frame is a template that is being executed.
type frame struct {
	step   string // how it was reached from the frame before
	name   string // of the file or define
	root   bool   // it is a whole file, and so generates the same values from wherever it is included
	hashed bool   // it is included only for a checksum
	items  []any  // the current item of each loop
	visits map[string]int
}

// A span is a piece of a file's output.
type span struct {
	line     int // in the template
	newlines int
	literal  bool
}

func (j *job) newExecution(ctx context.Context, s store) *execution {
	return &execution{
		job: j, ctx: ctx, deadline: time.Now().Add(j.chart.timeLimit), spans: map[string][]span{},
		store: s, used: map[string]bool{}, lost: map[string]bool{}, hashed: map[string]string{},
	}
}

func (e *execution) funcs() template.FuncMap {
	funcs := boundedFuncs()
	maps.Copy(funcs, template.FuncMap{
		funcBegin: e.begin, funcText: e.text, funcPrint: e.print, funcCheck: checkSize, funcItem: e.item,
		funcEnter: e.enter, funcEnterText: e.enterText, funcLeave: e.leave,
		"lookup": e.lookup, "keys": sortedKeys, "values": sortedValues,
	})
	for name := range generators {
		funcs[name] = e.replaying(name)
	}
	if e.recovering {
		for _, name := range hashFuncs {
			funcs[name] = func(text string) string {
				sum := sprigFuncs[name].(func(string) string)(text)
				e.hashed[sum] = text
				return sum
			}
		}
	}
	return funcs
}

// begin starts a file, unless it is being included.
func (e *execution) begin(dot any) (string, error) {
	if values, ok := dot.(common.Values); ok && len(e.frames) <= 1 {
		name, _ := values.PathValue("Template.Name")
		e.file = withinChart(fmt.Sprint(name))
		e.frames = []*frame{{name: e.file, root: true}}
	}
	return "", e.inTime()
}

// withinChart takes the name of the chart off a path of Helm's.
func withinChart(path string) string {
	_, rest, _ := strings.Cut(path, "/")
	return rest
}

// text precedes literal text.
func (e *execution) text(line, size, newlines int) (string, error) {
	return "", e.wrote(size, span{line, newlines, true})
}

// print passes on what an action prints. As a reflect.Value it keeps its address, which a String method may need.
func (e *execution) print(line int, v reflect.Value) (reflect.Value, error) {
	var text string
	if v.Kind() == reflect.String {
		text = v.String()
	} else if v.IsValid() {
		text = fmt.Sprint(v)
	}
	if len(text) > maxOutputBytes {
		return v, errOutputSize
	}
	return v, e.wrote(len(text), span{line, strings.Count(text, "\n"), false})
}

func (e *execution) wrote(size int, s span) error {
	if e.written += size; e.written > maxWrittenBytes {
		return errOutputSize
	}
	// Spans that end no line are many, and of those in a row only the first can begin one.
	if spans := e.spans[e.file]; len(e.frames) == 1 && size > 0 && (s.newlines > 0 || len(spans) == 0 || spans[len(spans)-1].newlines > 0) {
		if len(spans) < maxListItems {
			e.spans[e.file] = append(spans, s)
		}
	}
	return nil
}

// templateLine returns the line of the template that printed a line of the output.
func templateLine(spans []span, line int) int {
	last := line
	for _, s := range spans {
		if last = s.line; line <= s.newlines {
			if s.literal {
				return s.line + line - 1
			}
			return s.line
		}
		if line -= s.newlines; s.literal {
			last += s.newlines
		}
	}
	return last
}

func (e *execution) inTime() error {
	if e.failure = e.ctx.Err(); e.failure == nil && time.Now().After(e.deadline) {
		e.failure = tooSlow(e.chart.timeLimit)
	}
	return e.failure
}

// untimed runs slow work that is not the templates' own.
func (e *execution) untimed(work func()) {
	start := time.Now()
	work()
	e.deadline = e.deadline.Add(time.Since(start))
}

// item starts a turn of a loop. An item is known by its key or name, since its index may shift.
func (e *execution) item(loops int, key, item any) (string, error) {
	if _, named := key.(string); named {
		item = key
	} else if fields, ok := item.(map[string]any); ok {
		item = fields["name"]
	}
	switch item.(type) {
	case string, int, int64, float64:
	default:
		item = nil
	}
	f := e.frames[len(e.frames)-1]
	f.items = append(f.items[:loops], item)
	return "", e.inTime()
}

// step names a call within the current template.
func (e *execution) step(label string, loops int, callee string) string {
	f := e.frames[len(e.frames)-1]
	step := label
	if loops > 0 {
		step += "[" + hash(fmt.Sprintf("%#v", f.items[:loops]))[:8] + "]" // an item may be secret
	}
	step = strings.TrimSpace(step + " " + callee)
	if f.visits == nil {
		f.visits = map[string]int{}
	}
	if f.visits[step]++; f.visits[step] > 1 {
		step += "#" + strconv.Itoa(f.visits[step])
	}
	return step
}

// enter precedes an include, and passes on the name of its template.
func (e *execution) enter(label string, loops int, hashed bool, name string) (string, error) {
	if len(e.frames) > maxNesting {
		return "", fmt.Errorf("templates are nested more than %d deep; does one include itself?", maxNesting)
	}
	f := &frame{name: name, hashed: hashed}
	if strings.HasPrefix(name, e.chart.name+"/") && strings.Contains(name, "/templates/") {
		f.name, f.root = withinChart(name), !isPartial(name)
	}
	f.step = e.step(label, loops, f.name)
	e.frames = append(e.frames, f)
	return name, e.inTime()
}

// enterText precedes a tpl, and rewrites its text.
func (e *execution) enterText(label string, loops int, hashed bool, text string) (string, error) {
	if strings.Contains(text, "{{") {
		var err error
		if text, err = rewrite("tpl", text, false); err != nil {
			line, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "template: tpl:"), ":") // the rest quotes the text
			return "", fmt.Errorf("line %s of the text given to tpl is not a valid template", line)
		}
	}
	_, err := e.enter(label, loops, hashed, "tpl")
	return text, err
}

// leave follows an include or a tpl.
func (e *execution) leave(text string) string {
	e.frames = e.frames[:len(e.frames)-1]
	return text
}

// callOf names a call by the way to it from the nearest whole file. If that way includes a define for
// a checksum, tail is the part from that define on.
func (e *execution) callOf(label string, loops int, function string) (call, tail string) {
	call = e.step(label, loops, function)
	for _, f := range slices.Backward(e.frames) {
		if f.root {
			return f.name + " > " + call, tail
		}
		if f.hashed {
			tail = " " + f.name + " > " + call
		}
		call = f.step + " > " + call
	}
	return call, tail
}
