package workflow

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
	"github.com/espalier/espalier/internal/engine"
	"github.com/espalier/espalier/internal/pass"
	"github.com/espalier/espalier/internal/preview"
	"github.com/espalier/espalier/internal/report"
	"github.com/espalier/espalier/internal/stamp"
)

// Explanation says how a primary stands now, and why.
type Explanation struct {
	// Ready is true if nothing holds the primary up and the operator's report, if its kind has one, is current.
	Ready bool `json:"ready"`
	// Notes are about the primary and its operator, and about what could not be checked.
	Notes []string `json:"notes,omitempty"`
	// Causes are the dependents that hold the primary up and wait for no other, failures first.
	Causes []Cause `json:"causes,omitempty"`
	// Outcomes has every dependent. Their Changes are work that the operator has not done.
	Outcomes []Outcome `json:"-"`
}

// Cause is a dependent at which a chain of waiting ends.
type Cause struct {
	// Name, State and Reason are as in [Outcome].
	Name   string `json:"name"`
	State  State  `json:"state"`
	Reason string `json:"reason"`
	// Reported is true if the reason is the operator's, from the primary's Ready condition.
	Reported bool `json:"reported,omitempty"`
	// Unknown is true if the dependent could not be checked, and may be no cause at all.
	Unknown bool `json:"unknown,omitempty"`
	// Details come from the conditions, pods and warnings of its objects.
	Details []string `json:"details,omitempty"`
	// Chains have the dependents that it holds up. In each, one waits for the next,
	// and the last is this one.
	Chains [][]string `json:"chains,omitempty"`
}

// Explain looks at a primary's dependents as a pass would, and follows what holds it
// up down to the first causes. It only reads, and runs what [Workflow.Plan] runs.
//
// For what it cannot run or read, such as a Task or a forbidden Secret, it takes the
// operator's word from the primary's Ready condition.
func (w *Workflow[P]) Explain(ctx context.Context, c client.Client, primary P) (Explanation, error) {
	reader := preview.ReadOnly(c)
	r, err := w.through(cluster.Through(reader, cluster.DryRun), nil)
	if err != nil {
		return Explanation{}, err
	}
	r.runner.AsReported = true
	p, err := r.preview(ctx, primary)
	if err != nil {
		return Explanation{}, err
	}
	q := &inquiry{graph: p.Engine.Graph, declared: w.graph.Nodes, findings: map[string]*finding{}}
	q.readReport(w.conditions.Ready(p.Primary.Status(primary)), primary.GetGeneration())
	found, secrets := map[string]Outcome{}, reader.Secrets(primary)
	for _, o := range slices.Backward(resultOf(p.Summary()).Outcomes) {
		found[o.Name] = o
	}
	var all []*finding
	for _, i := range q.graph.Order() {
		name := q.graph.At(i).Name
		_, named := q.reasons[name]
		if o := found[name]; (o.State != "" || named) && q.findings[name] == nil {
			o.Name = name
			o.hide(secrets)
			q.findings[name] = &finding{Outcome: o, node: i, off: p.Engine.Off(i) || p.Primary.Deleting, subjects: subjectsOf(p.Engine.Outcome(i))}
			all = append(all, q.findings[name])
		}
	}

	e := Explanation{Ready: !p.Primary.Deleting}
	for _, f := range all {
		q.weigh(f)
		f.hide(secrets) // the reason may be the operator's now
		e.Outcomes, e.Ready = append(e.Outcomes, f.Outcome), e.Ready && f.Settled
	}
	for _, o := range byUrgency(e.Outcomes) {
		if !o.Settled && len(o.BlockedBy) == 0 {
			e.Causes = append(e.Causes, Cause{
				Name: o.Name, State: o.State, Reason: o.Reason, Reported: q.findings[o.Name].reported, Unknown: o.Unknown,
				Details: reader.Troubles(ctx, q.findings[o.Name].isAbout, secrets), Chains: chains(o.Name, e.Outcomes),
			})
		}
	}
	if p.Primary.HasStatus {
		q.noteOperator(primary, w.conditions.ReadyType(), e.Ready)
		e.Ready = e.Ready && q.current
	}
	e.Notes = slices.Concat(notesOn(p, primary), q.notes, r.noteRollout(ctx, primary), noteUndone(e.Outcomes))
	return e, nil
}

// inquiry weighs what a look at the dependents found against the operator's report.
type inquiry struct {
	graph    *engine.Graph
	declared []pass.Node
	findings map[string]*finding
	notes    []string

	report   map[string]any    // the Ready condition
	current  bool              // it is for the primary's generation
	complete bool              // and it names every dependent that is not settled
	reasons  map[string]string // from its message, by dependent
	failed   string            // the one that it shows to have failed, if any
}

type finding struct {
	Outcome
	node                   int
	subjects               []report.Subject // the objects that are not as they should be
	off, weighed, reported bool
}

func (f *finding) isAbout(s report.Subject) bool {
	if f.reported {
		return report.Names(f.Reason, s)
	}
	return slices.Contains(f.subjects, s)
}

func subjectsOf(o *report.Outcome) []report.Subject {
	subjects := slices.Clone(report.SubjectsOf(o.Err))
	for _, change := range o.Changes {
		subjects = append(subjects, change.Subject)
	}
	return subjects
}

func (q *inquiry) readReport(ready map[string]any, generation int64) {
	var names []string
	for i := range q.graph.Len() {
		if n := q.graph.At(i); n.Role != engine.Group && n.Role != engine.Join {
			names = append(names, n.Name)
		}
	}
	message, _ := ready["message"].(string)
	reasons, first, complete := report.ReadMessage(message, names)
	q.report, q.current = ready, ready != nil && cmp.Or(ready["observedGeneration"], any(generation)) == generation
	if q.complete = q.current && complete; q.current && ready["status"] != string(metav1.ConditionTrue) {
		q.reasons = reasons
	}
	if q.current && ready["reason"] == report.ReasonFailed {
		q.failed = first
	}
}

// weigh keeps a finding where it is the better knowledge, and otherwise takes the report's.
func (q *inquiry) weigh(f *finding) {
	if f.weighed {
		return
	}
	f.weighed = true
	blocked := f.State == Blocked
	f.BlockedBy = q.unsettled(f.BlockedBy)
	declared := &q.declared[q.graph.Declared(f.node)]
	outside := len(declared.Parts) == 0 && declared.Mixed == nil && !declared.ReadOnly
	unreadable := f.State == Failed && (outside || apierrors.IsForbidden(f.Err))
	if unreadable {
		q.notes = append(q.notes, fmt.Sprintf("%s could not be checked from here: %s", f.Name, f.Reason))
	}
	// What holds it up only in this look, or only by the operator's word, proves nothing.
	unsure := f.Unknown || unreadable || blocked && !slices.ContainsFunc(f.BlockedBy, func(name string) bool { return !q.findings[name].reported })

	switch reason, named := q.reasons[f.Name]; {
	case named && (unsure || f.Settled || f.State == "" || len(f.Changes) > 0):
		if f.Settled && len(f.Changes) == 0 {
			q.notes = append(q.notes, f.Name+" looks ready from here, so the operator's report may be out of date.")
		}
		if outside {
			f.Changes = nil // the operator is at it
		}
		q.takeReason(f, reason)
	case len(f.Changes) > 0:
		f.Outcome = Outcome{Name: f.Name, State: f.pending(), Reason: "the operator has yet to " + todo(f.Outcome), Changes: f.Changes}
	case unsure && q.complete && !f.Unknown && f.off:
		f.Outcome = Outcome{Name: f.Name, State: Absent, Settled: true}
	case unsure && q.complete && !f.Unknown:
		f.Outcome = Outcome{Name: f.Name, State: Ready, Settled: true}
	case unsure && len(f.BlockedBy) == 0:
		f.State, f.Unknown = f.pending(), true
	case blocked:
		f.Reason = report.BlockedReason(f.off, f.BlockedBy)
	}
}

func (f *finding) pending() State {
	if f.off {
		return Removing
	}
	return Waiting
}

func (q *inquiry) unsettled(names []string) (left []string) {
	for _, name := range names {
		if other := q.findings[name]; other != nil {
			if q.weigh(other); !other.Settled {
				left = append(left, name)
			}
		}
	}
	return left
}

func (q *inquiry) takeReason(f *finding, reason string) {
	f.Outcome, f.reported = Outcome{Name: f.Name, State: f.pending(), Reason: reason, Changes: f.Changes}, true
	if f.Name == q.failed {
		f.State = Failed
	} else if f.BlockedBy = q.blockers(f); len(f.BlockedBy) > 0 {
		f.State = Blocked
	}
}

// blockers works out from the edges which neighbours hold a dependent up.
func (q *inquiry) blockers(f *finding) (names []string) {
	add := func(node int, blocks func(*finding) bool) {
		for _, node := range q.graph.Copies(node) {
			if other := q.findings[q.graph.At(node).Name]; other != nil && other.off == f.off && !slices.Contains(names, other.Name) {
				if q.weigh(other); !other.Settled && blocks(other) {
					names = append(names, other.Name)
				}
			}
		}
	}
	if f.off {
		for _, child := range q.graph.Children(f.node) {
			if q.graph.At(child).Role != engine.Join {
				add(child, func(*finding) bool { return true })
			}
		}
		return names
	}
	for _, edge := range q.graph.At(f.node).Edges {
		// One that waits has been written, as far as can be told from here.
		add(edge.From, func(from *finding) bool { return !edge.OnlyWritten || from.State == Blocked || from.State == Failed })
	}
	return names
}

func (q *inquiry) noteOperator(primary client.Object, conditionType string, ready bool) {
	var note string
	switch {
	case q.report == nil:
		note = fmt.Sprintf("It has no %s condition, so the operator has not handled it yet. Is the operator running?", conditionType)
	case !q.current:
		note = fmt.Sprintf("The operator has not seen generation %d; its last report is for %v. Is it running?", primary.GetGeneration(), q.report["observedGeneration"])
	case !ready && q.report["status"] == string(metav1.ConditionTrue):
		note = fmt.Sprintf("Its %s condition is still True. Is the operator running, and of this version?", conditionType)
	default:
		return
	}
	q.notes = slices.Insert(q.notes, 0, note)
}

func notesOn(p *pass.Pass, primary client.Object) (notes []string) {
	switch {
	case p.Primary.Deleting:
		notes = append(notes, "It is being deleted, and is held by the finalizers "+strings.Join(primary.GetFinalizers(), ", ")+".")
	case p.Primary.Paused():
		notes = append(notes, "It is paused by the annotation "+stamp.PausedAnnotation+".")
	case p.Engine.Paused():
		notes = append(notes, "It is paused by the workflow's Hold.")
	}
	return notes
}

func noteUndone(outcomes []Outcome) []string {
	if work := todo(outcomes...); work != "" {
		return []string{"The operator has work undone: " + work + "."}
	}
	return nil
}

func todo(outcomes ...Outcome) string {
	const named = 5
	var parts []string
	for _, o := range outcomes {
		for _, change := range o.Changes {
			subject := change.subject()
			if change.Kind.Empty() {
				subject = o.Name + " " + subject // a key or an ID says little alone
			}
			parts = append(parts, change.Action.Verb()+" "+subject)
		}
	}
	return strings.Join(report.FirstFew(slices.Compact(parts), named), ", ")
}

// chains returns a shortest way to the cause from each dependent that it holds up,
// leaving out those that lie on another's way.
func chains(cause string, outcomes []Outcome) (found [][]string) {
	waiting := map[string][]string{}
	for _, o := range outcomes {
		for _, name := range o.BlockedBy {
			waiting[name] = append(waiting[name], o.Name)
		}
	}
	reached := map[string]bool{cause: true}
	for queue := [][]string{{cause}}; len(queue) > 0; queue = queue[1:] {
		chain, before := queue[0], len(queue)
		for _, name := range waiting[chain[0]] {
			if !reached[name] {
				reached[name], queue = true, append(queue, append([]string{name}, chain...))
			}
		}
		if len(queue) == before && len(chain) > 1 {
			found = append(found, chain)
		}
	}
	return found
}
