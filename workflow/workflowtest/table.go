package workflowtest

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/workflow"
)

// Table is a list of cases for one workflow, which runs alike on the fake client
// and on a real API server.
type Table[P client.Object] struct {
	// Workflow is the one under test.
	Workflow *workflow.Workflow[P]
	// Cases are independent of each other.
	Cases []Case[P]
	// CRDs, if set, gives the fake client defaults, as in [NewWithCRDs].
	CRDs fs.FS
	// Waive lists, by dependent, the checks that no case makes, as in [Kit.Waive].
	Waive map[string][]Check
}

// Case is the story of one primary.
type Case[P client.Object] struct {
	// Name is that of the subtest.
	Name string
	// Primary and Given exist at the start. Leave their namespaces empty.
	Primary P
	Given   []client.Object
	// Converged brings the primary to Ready before the first step.
	Converged bool
	// Steps run in order, until one fails.
	Steps []Step[P]
}

// Step is some changes, which happen in the order of their fields, then one pass,
// and then what is expected of it.
type Step[P client.Object] struct {
	// Edit changes the primary.
	Edit func(P)
	// MarkReady names dependents whose objects become ready.
	MarkReady []string
	// Do does anything else, such as an edit by someone else.
	Do func(*Kit[P])
	// Delete deletes the primary.
	Delete bool
	// Advance moves the clock on.
	Advance time.Duration
	// Restart forgets all that the workflow remembers.
	Restart bool
	// Fail makes writes fail in this pass.
	Fail map[string]error

	// Writes are exactly the writes expected, in any order. Nil expects none.
	Writes []string
	// States are the expected states of the dependents that it names.
	States map[string]workflow.State
	// Reasons holds, for the dependents that it names, a part of the expected reason.
	Reasons map[string]string
	// Check checks anything else.
	Check func(*testing.T, *Kit[P], Pass)
}

// Run runs each case as a subtest, on a fake client of its own.
func (table Table[P]) Run(t *testing.T, scheme *runtime.Scheme) {
	t.Helper()
	table.run(t, func(t *testing.T, c Case[P]) *Kit[P] {
		if table.CRDs != nil {
			return NewWithCRDs(t, table.Workflow, scheme, table.CRDs, c.Primary, c.Given...)
		}
		return New(t, table.Workflow, scheme, c.Primary, c.Given...)
	})
}

// RunOn runs each case as a subtest on a real API server, in a new namespace that it
// leaves behind. The server needs the primary's CRD, and no controllers.
func (table Table[P]) RunOn(t *testing.T, server client.Client) {
	t.Helper()
	table.run(t, func(t *testing.T, c Case[P]) *Kit[P] {
		primary := c.Primary.DeepCopyObject().(P)
		if namespaced, _ := server.IsObjectNamespaced(primary); namespaced { // creating it reports any error
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "workflowtest-"}}
			if err := server.Create(t.Context(), namespace); err != nil {
				t.Fatal(err)
			}
			primary.SetNamespace(namespace.Name)
		}
		return On(t, table.Workflow, server, primary, c.Given...)
	})
}

func (table Table[P]) run(t *testing.T, start func(*testing.T, Case[P]) *Kit[P]) {
	t.Helper()
	for _, c := range table.Cases {
		t.Run(c.Name, func(t *testing.T) {
			if len(c.Steps) == 0 && !c.Converged {
				t.Fatal("the case has no steps")
			}
			k := start(t, c)
			for dependent, checks := range table.Waive {
				if len(checks) == 0 {
					t.Fatalf("the waiver for %q names no check", dependent)
				}
				for _, check := range checks {
					k.Waive(dependent, check)
				}
			}
			if c.Converged {
				k.Converge()
			}
			for i, step := range c.Steps {
				if !t.Run(fmt.Sprint("step ", i+1), func(t *testing.T) { step.run(t, k) }) {
					return
				}
			}
		})
	}
}

func (s Step[P]) run(t *testing.T, k *Kit[P]) {
	k.t = t
	if s.Edit != nil {
		k.Edit(s.Edit)
	}
	if len(s.MarkReady) > 0 {
		k.MarkReady(s.MarkReady...)
	}
	if s.Do != nil {
		s.Do(k)
	}
	if s.Delete {
		k.Delete()
	}
	k.Advance(s.Advance)
	if s.Restart {
		k.Restart()
	}
	for write, err := range s.Fail {
		k.Fail(write, err)
	}

	p := k.Pass().WantWrites(s.Writes...)
	for name, state := range s.States {
		p.WantState(state, name)
	}
	for name, part := range s.Reasons {
		if reason := p.Of(name).Reason; !strings.Contains(reason, part) {
			t.Errorf("the reason of %s is %q; want %q in it", name, reason, part)
		}
	}
	if s.Check != nil {
		s.Check(t, k, p)
	}
}
