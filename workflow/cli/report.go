package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/internal/kinds"
	"github.com/espalier/espalier/internal/tty"
	"github.com/espalier/espalier/workflow"
)

// plan is one primary's plan, as it is printed.
type plan struct {
	reference
	Changes []change `json:"changes"`
	// NeedsSlot is true if the changes would wait for a slot, in an operator that has a rollout.
	NeedsSlot bool `json:"needsSlot,omitempty"`
	// Unknown has the dependents that may change something, in ways that only a pass can tell.
	Unknown []remark `json:"unknown,omitempty"`
	// Blocked has those that the next pass does not reach, and Held those that it leaves alone.
	Blocked []remark `json:"blocked,omitempty"`
	Held    []remark `json:"held,omitempty"`
	Waiting []remark `json:"waiting,omitempty"`
	Failed  []remark `json:"failed,omitempty"`
}

// reference names an object. One without a kind is an External's ID or a Task's key.
type reference struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r reference) String() string {
	if r.Kind == "" {
		return fmt.Sprintf("%q", r.Name)
	}
	return kinds.Describe(r.Kind, client.ObjectKey{Namespace: r.Namespace, Name: r.Name})
}

type change struct {
	Dependent string `json:"dependent"`
	Action    string `json:"action"`
	reference
	Diff string `json:"diff,omitempty"`
}

type remark struct {
	Dependent string `json:"dependent,omitempty"`
	Reason    string `json:"reason"`
}

const recreate = "recreate"

// actions are in the order of a plan's summary.
var actions = []struct {
	verb, sign string
	colour     tty.Colour
}{
	{"create", "+", tty.Green}, {"update", "~", tty.Yellow}, {recreate, "±", tty.Red},
	{"delete", "-", tty.Red}, {"run", ">", tty.Cyan}, {"undo", "<", tty.Cyan},
}

func planOf(kind string, primary client.Object, result workflow.Result) plan {
	p := plan{reference: reference{kind, primary.GetNamespace(), primary.GetName()}, Changes: []change{}, NeedsSlot: result.NeedsSlot}
	for _, o := range result.Outcomes {
		at := map[reference]int{} // an object's writes are shown as one
		for _, c := range o.Changes {
			subject := reference{c.Kind.Kind, c.Key.Namespace, c.Key.Name}
			i, again := at[subject]
			if !again || c.Kind.Empty() {
				i, p.Changes = len(p.Changes), append(p.Changes, change{o.Name, c.Action.Verb(), subject, c.Diff})
			}
			if at[subject] = i; c.Recreate {
				p.Changes[i].Action = recreate
			}
		}
		switch r := (remark{o.Name, o.Reason}); {
		case o.Unknown && slices.ContainsFunc(o.Changes, isTask): // the change says it all
		case o.Unknown:
			p.Unknown = append(p.Unknown, r)
		case o.State == workflow.Failed:
			p.Failed = append(p.Failed, r)
		case o.State == workflow.Blocked:
			p.Blocked = append(p.Blocked, r)
		case o.State == workflow.Held:
			p.Held = append(p.Held, r)
		case !o.Settled && len(o.Changes) == 0:
			p.Waiting = append(p.Waiting, r)
		}
	}
	return p
}

func isTask(c workflow.Change) bool { return c.Action == workflow.Ran || c.Action == workflow.Undone }

func (p plan) differs() bool { return len(p.Changes)+len(p.Unknown) > 0 }

func (p printer) plans(plans []plan) {
	counts, changing, slots, open, failed := map[string]int{}, 0, 0, 0, 0
	for _, one := range plans {
		if one.differs() {
			changing++
		}
		if one.NeedsSlot {
			slots++
		}
		open, failed = open+len(one.Unknown)+len(one.Blocked), failed+len(one.Failed)
		if len(one.Changes)+len(one.Unknown)+len(one.Blocked)+len(one.Held)+len(one.Waiting)+len(one.Failed) == 0 {
			continue
		}
		p.line(tty.Bold, "%s", one)
		for _, c := range one.Changes {
			counts[c.Action]++
			p.change(c)
		}
		p.remarks(tty.Red, "! %s would fail: %s", one.Failed)
		p.remarks(tty.Faint, "= %s is not ready: %s", one.Waiting)
		p.remarks(tty.Faint, "= %s is left as it is: %s", one.Held)
		p.remarks(tty.Cyan, "? %s cannot be known without a pass: %s", one.Unknown)
		p.remarks(tty.Cyan, "? %s cannot be known yet: %s", one.Blocked)
		p.line("", "")
	}

	var parts []string
	for _, action := range actions {
		if n := counts[action.verb]; n > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", n, action.verb))
		}
	}
	if failed > 0 {
		parts = append(parts, fmt.Sprintf("%d failed", failed))
	}
	if parts == nil {
		parts = []string{"no changes"}
	}
	if open > 0 {
		parts = append(parts, fmt.Sprintf("%d not known", open))
	}
	if slots > 0 && len(plans) > 1 {
		p.line("", "In a rollout, %d of %d primaries would need a slot.", slots, len(plans))
	}
	if len(plans) == 1 {
		p.line(tty.Bold, "Plan: %s.", strings.Join(parts, ", "))
	} else {
		p.line(tty.Bold, "Plan: %s; %d of %d primaries would change.", strings.Join(parts, ", "), changing, len(plans))
	}
}

func (p printer) change(c change) {
	for _, action := range actions {
		if action.verb == c.Action {
			p.line(action.colour, "  %s %s: %s %s", action.sign, c.Dependent, c.Action, c.reference)
		}
	}
	if c.Diff == "" && c.Kind != "" && c.Action == "update" {
		p.line(tty.Faint, "      no field changes, only the record of who owns them")
	}
	for line := range strings.Lines(c.Diff) {
		p.line(map[byte]tty.Colour{'+': tty.Green, '-': tty.Red, '@': tty.Cyan}[line[0]], "      %s", strings.TrimSuffix(line, "\n"))
	}
}

func (p printer) remarks(colour tty.Colour, format string, remarks []remark) {
	for _, r := range remarks {
		p.line(colour, "  "+format, cmp.Or(r.Dependent, "The pass"), r.Reason)
	}
}
