package workflowtest_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// transcript keeps what a kit logs too, and lets the test go on after a fatal error.
type transcript struct {
	spy
	log strings.Builder
}

func (s *transcript) Fatal(args ...any)                 { s.Error(args...); panic(s) }
func (s *transcript) Fatalf(format string, args ...any) { s.Fatal(fmt.Sprintf(format, args...)) }

func (s *transcript) Log(args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintln(&s.log, args...)
}

func transcribe(t *testing.T, test func(testing.TB)) (errors, log string) {
	s := &transcript{spy: spy{TB: t}}
	defer func() {
		if cause := recover(); cause != nil && cause != s {
			panic(cause)
		}
		errors, log = strings.Join(s.errors, "\n"), s.log.String()
	}()
	test(s)
	return "", ""
}

func build(t *testing.T, b *workflow.Builder[app]) *workflow.Workflow[app] {
	t.Helper()
	w, err := b.Build()
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func configMap(name string, value func(*dependent.Scope, app) string) *workload.Object[*corev1.ConfigMap] {
	return &workload.Object[*corev1.ConfigMap]{Desired: func(s *dependent.Scope, a app) (*corev1.ConfigMap, error) {
		return &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"value": value(s, a)}}, nil
	}}
}

func counter() func() string {
	var n atomic.Int64
	return func() string { return strconv.FormatInt(n.Add(1), 10) }
}

// careless fails every check.
func careless(name string) *workload.Object[*corev1.ConfigMap] {
	next := counter()
	return configMap(name, func(_ *dependent.Scope, a app) string { a.Spec.Version = "mine"; return next() })
}

func TestAWaiverIsForOneCheckOfOneDependent(t *testing.T) {
	breaches := map[workflowtest.Check]string{
		workflowtest.StableDesired:   "%s: Desired is unstable",
		workflowtest.ReadOnlyInputs:  "%s: Desired changed spec.version of the primary",
		workflowtest.QuietSecondPass: `"update ConfigMap %s"`,
	}
	for waived := range breaches {
		b := workflow.New[app]("careless")
		b.Add("one", careless("one"))
		b.Add("two", careless("two"))
		errors, _ := transcribe(t, func(tb testing.TB) {
			k := workflowtest.New(tb, build(t, b), workload.NewScheme(), workload.NewApp("", "a"))
			k.Waive("one", waived)
			k.Pass()
		})
		for check, breach := range breaches {
			for _, name := range []string{"one", "two"} {
				want := 1
				if name == "one" && check == waived {
					want = 0
				}
				if got := strings.Count(errors, fmt.Sprintf(breach, name)); got != want {
					t.Errorf("with %s waived for one, %s of %s is reported %d times; want %d:\n%s", waived, check, name, got, want, errors)
				}
			}
		}
	}
}

func TestAWaiverCoversTheStateAndRequestsOfItsDependentButNotTheStatusHook(t *testing.T) {
	for _, restless := range []bool{false, true} {
		key, passes := counter(), counter()
		b := workflow.New[app]("tasks", workflow.StateInStatus("state"), workflow.Status(func(_ *dependent.Scope, a app, _ workflow.Result) error {
			if restless {
				a.Status.Values = map[string]string{"passes": passes()}
			}
			return nil
		}))
		b.Add("Touch", &dependent.Task[app]{
			Key: func(*dependent.Scope, app) (string, error) { return key(), nil },
			Run: func(s *dependent.Scope, a app, key string) error {
				target := &corev1.ConfigMap{ObjectMeta: named("theirs")}
				target.Namespace = a.Namespace
				return s.Client().Patch(s.Context(), target, client.RawPatch(types.MergePatchType, []byte(`{"data":{"key":"`+key+`"}}`)))
			},
		})
		errors, _ := transcribe(t, func(tb testing.TB) {
			k := workflowtest.New(tb, build(t, b), workload.NewScheme(), workload.NewApp("", "a"), &corev1.ConfigMap{ObjectMeta: named("theirs")})
			k.Waive("Touch", workflowtest.QuietSecondPass)
			k.Pass().WantWrites("run Touch 1", "update ConfigMap theirs")
		})
		if want := map[bool]string{true: `a second pass, with nothing changed, wrote ["update of the primary or its status"]`}[restless]; errors != want {
			t.Errorf("the kit reported %q; want %q", errors, want)
		}
	}
}

func TestATableWaives(t *testing.T) {
	b := workflow.New[app]("careless")
	b.Group("Old", workflow.Group[app]{}).Add("Config", careless("config"))
	workflowtest.Table[app]{
		Workflow: build(t, b),
		Waive:    map[string][]workflowtest.Check{"Old.Config": {workflowtest.StableDesired, workflowtest.ReadOnlyInputs, workflowtest.QuietSecondPass}},
		Cases:    []workflowtest.Case[app]{{Name: "creation", Primary: workload.NewApp("", "a"), Steps: []step{{Writes: []string{"create ConfigMap config"}}}}},
	}.Run(t, workload.NewScheme())
}

func TestAWaiverOfNothingIsRefused(t *testing.T) {
	b := workflow.New[app]("careless")
	b.Group("Old", workflow.Group[app]{}).Add("Config", careless("config"))
	for _, test := range []struct {
		dependent string
		check     workflowtest.Check
		want      string
	}{
		{"Config", workflowtest.StableDesired, `has no dependent "Config", only ["Old.Config"]`},
		{"Old", workflowtest.StableDesired, `has no dependent "Old"`},
		{"Old.Config", "Stable", `cannot waive "Stable" for Old.Config: the checks are`},
	} {
		errors, _ := transcribe(t, func(tb testing.TB) {
			workflowtest.New(tb, build(t, b), workload.NewScheme(), workload.NewApp("", "a")).Waive(test.dependent, test.check)
		})
		if !strings.Contains(errors, test.want) {
			t.Errorf("the kit reported %q; want %q in it", errors, test.want)
		}
	}
}

func TestEachPanicIsShownOnce(t *testing.T) {
	b := workflow.New[app]("panics")
	b.Add("One", configMap("one", func(*dependent.Scope, app) string { panic("the first") }))
	b.Add("Two", configMap("two", func(*dependent.Scope, app) string { panic("the second") }))
	errors, log := transcribe(t, func(tb testing.TB) {
		workflowtest.New(tb, build(t, b), workload.NewScheme(), workload.NewApp("", "a")).Converge()
	})
	if !strings.Contains(errors, "Desired panicked: the first") {
		t.Errorf("the kit reported %q; want the panic", errors)
	}
	if stacks, lines := strings.Count(log, "[running]"), strings.Count(log, `"error"=`); stacks != 2 || lines != 4 {
		t.Errorf("the log has %d stacks and %d errors; want 2 and 4:\n%.3000s", stacks, lines, log)
	}
}
