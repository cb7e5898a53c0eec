package workflow

import (
	"context"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/cluster"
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
