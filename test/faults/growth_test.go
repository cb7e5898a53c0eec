//go:build unix

package faults_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kruntime "k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/workflowtest"
)

// growth prepares some work of size n, and returns it.
type growth struct {
	name    string
	limit   int // the largest n that is allowed
	prepare func(t testing.TB, n int) (work func())
}

type appBuilder = workflow.Builder[*App]

func constant() *dependent.Value[*App, bool] {
	return &dependent.Value[*App, bool]{Compute: func(*dependent.Scope, *App) (bool, error) { return true, nil }}
}

// linked declares n dependents, each of which depends on the few before it.
func linked(n, parents int, declare func(i int) dependent.Dependent[*App]) (*appBuilder, []dependent.Dependent[*App], *workflow.Node[*App]) {
	b, all := workflow.New[*App]("growth"), make([]dependent.Dependent[*App], n)
	var first *workflow.Node[*App]
	for i := range all {
		all[i] = declare(i)
		if node := b.Add(fmt.Sprint("Part", i), all[i]).DependsOn(all[max(0, i-parents):i]...); i == 0 {
			first = node
		}
	}
	return b, all, first
}

func constants(int) dependent.Dependent[*App] { return constant() }

func grouped(n int) *appBuilder {
	b := workflow.New[*App]("growth")
	var last []dependent.Dependent[*App]
	for i := range n / 2 {
		group := b.Group(fmt.Sprint("Part", i), workflow.Group[*App]{}).DependsOn(last...)
		group.Add("Member", constant())
		last = append(last[:0], group.All())
	}
	return b
}

func building(t testing.TB, build func() (*workflow.Workflow[*App], error), problem string) func() {
	return func() {
		if _, err := build(); (err != nil) != (problem != "") || err != nil && !strings.Contains(err.Error(), problem) {
			t.Fatalf("Build gave %.200v; want %q", err, problem)
		}
	}
}

// tagged declares a chain in a struct, whose edges lead to names with that prefix.
func tagged(n int, prefix string) func() (*workflow.Workflow[*App], error) {
	fields := make([]reflect.StructField, n)
	for i := range fields {
		if fields[i] = (reflect.StructField{Name: fmt.Sprint("Part", i), Type: reflect.TypeOf(constant())}); i > 0 {
			fields[i].Tag = reflect.StructTag(fmt.Sprintf(`dependsOn:"%s%d"`, prefix, i-1))
		}
	}
	declaration := reflect.New(reflect.StructOf(fields))
	for i := range fields {
		declaration.Elem().Field(i).Set(reflect.ValueOf(constant()))
	}
	return func() (*workflow.Workflow[*App], error) {
		return workflow.FromStruct[*App]("growth", declaration.Interface())
	}
}

// passing returns one pass on a fake client, for an App of n replicas. If there is a change, an
// earlier pass is made and then that change. The pass must end with the message.
func passing(t testing.TB, b *appBuilder, n int, message string, change func(*App), given ...client.Object) func() {
	scheme := kruntime.NewScheme() // the fake client's cost grows with the number of kinds
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.ConfigMap{}, &corev1.ConfigMapList{}, &corev1.Secret{}, &corev1.SecretList{})
	scheme.AddKnownTypes(workload.GroupVersion, &App{}, &workload.AppList{})
	c := interceptor.NewClient(workflowtest.NewFakeClient(scheme), interceptor.Funcs{
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
			if strings.HasPrefix(obj.GetName(), "refused") {
				return apierrors.NewForbidden(corev1.Resource("secrets"), obj.GetName(), errors.New("exceeded quota"))
			}
			return c.Patch(ctx, obj, patch, options...)
		},
	})
	ctx, app := logr.NewContext(t.Context(), logr.Discard()), &App{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "a"}, Spec: firstSpec()}
	app.Spec.Replicas = int32(n)
	for _, obj := range append(given, app) {
		harness.Must(t, c.Create(ctx, obj))
	}
	w, err := b.Build()
	harness.Must(t, err)
	r, err := w.ForClient(c)
	harness.Must(t, err)
	if change != nil {
		_, err := r.Run(ctx, app)
		harness.Must(t, errors.Join(err, c.Get(ctx, client.ObjectKeyFromObject(app), app)))
		change(app)
		harness.Must(t, c.Update(ctx, app))
	}
	return func() {
		if result, err := r.Run(ctx, app); err != nil || !strings.Contains(result.Message(), message) {
			t.Fatalf("the pass gave %v, and %.300s; want %q", err, result.Message(), message)
		}
	}
}

func only(d dependent.Dependent[*App]) *appBuilder {
	b := workflow.New[*App]("growth")
	b.Add("Items", d)
	return b
}

func refusedSecret(i int) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("refused-", i)}, StringData: map[string]string{"password": dependent.Hash(strconv.Itoa(i))}}
}

// chainOfConfigMaps names them by the App's version. Those from off on can be switched off.
func chainOfConfigMaps(n, off int) *appBuilder {
	b, _, _ := linked(n, 1, func(i int) dependent.Dependent[*App] {
		object := &workload.Object[*corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("v", a.Spec.Version, "-", i)}}, nil
		}}
		if i >= off {
			object.When = whenSet("extra")
		}
		return object
	})
	return b
}

func switchOff(a *App) { a.Spec.Values["extra"] = "" }

const allReady = "All dependents are ready"

var growths = []growth{
	{"build chain", 5000, func(t testing.TB, n int) func() {
		b, _, _ := linked(n, 1, constants)
		return building(t, b.Build, "")
	}},
	{"build wide", 5000, func(t testing.TB, n int) func() {
		b, all, first := linked(n, 0, constants)
		first.DependsOn(all[1:]...)
		return building(t, b.Build, "")
	}},
	{"build dense", 5000, func(t testing.TB, n int) func() {
		b, _, _ := linked(n, 10, constants)
		return building(t, b.Build, "")
	}},
	{"build groups", 5000, func(t testing.TB, n int) func() { return building(t, grouped(n).Build, "") }},
	{"build tags", 5000, func(t testing.TB, n int) func() { return building(t, tagged(n, "Part"), "") }},
	{"build typos", 5000, func(t testing.TB, n int) func() { return building(t, tagged(n, "Prt"), `did you mean "Part0"`) }},
	{"build cycles", 5000, func(t testing.TB, n int) func() {
		b, all, first := linked(n, 1, constants)
		first.DependsOn(all[1:]...)
		return building(t, b.Build, "cycle")
	}},
	{"set refused", 10_000, func(t testing.TB, n int) func() {
		return passing(t, only(&dependent.Set[*App, *corev1.Secret]{Desired: func(*dependent.Scope, *App) (all []*corev1.Secret, _ error) {
			for i := range n {
				all = append(all, refusedSecret(i))
			}
			return all, nil
		}}), n, fmt.Sprintf("and %d more", n-3), nil)
	}},
	{"set unready", 10_000, func(t testing.TB, n int) func() {
		return passing(t, only(&dependent.Set[*App, *corev1.Secret]{
			Ready: func(*dependent.Scope, *App, *corev1.Secret) error { return dependent.Wait("not yet") },
			Desired: func(*dependent.Scope, *App) (all []*corev1.Secret, _ error) {
				for i := range n {
					all = append(all, refusedSecret(i))
					all[i].Name = fmt.Sprint("item-", i)
				}
				return all, nil
			},
		}), n, "not yet", nil)
	}},
	{"set foreign", 10_000, func(t testing.TB, n int) func() {
		var theirs []client.Object
		for i := range n {
			theirs = append(theirs, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: fmt.Sprintf("item-%05d", i)}})
		}
		return passing(t, only(new(numbered("item"))), n, "is not ours", nil, theirs...)
	}},
	{"set removed", 10_000, func(t testing.TB, n int) func() { return passing(t, onceOnly(), n, allReady, switchOff) }},
	{"set doubled", 10_000, func(t testing.TB, n int) func() {
		return passing(t, onceOnly(), n/2, allReady, func(a *App) { a.Spec.Replicas *= 2 })
	}},
	{"pass refused", 5000, func(t testing.TB, n int) func() {
		b, _, _ := linked(n, 0, func(i int) dependent.Dependent[*App] {
			return &workload.Object[*corev1.Secret]{Desired: func(*dependent.Scope, *App) (*corev1.Secret, error) { return refusedSecret(i), nil }}
		})
		return passing(t, b, n, "exceeded quota", nil)
	}},
	{"pass groups", 5000, func(t testing.TB, n int) func() { return passing(t, grouped(n), n, allReady, nil) }},
	{"pass renamed", 5000, func(t testing.TB, n int) func() {
		return passing(t, chainOfConfigMaps(n, n), n, allReady, func(a *App) { a.Spec.Version = "2" })
	}},
	{"pass half off", 5000, func(t testing.TB, n int) func() { return passing(t, chainOfConfigMaps(n, n/2), n, allReady, switchOff) }},
	{"pass every other off", 5000, func(t testing.TB, n int) func() {
		b := workflow.New[*App]("growth")
		var last []dependent.Dependent[*App]
		for i := range n {
			value := constant()
			if i%2 == 1 {
				value.When = whenSet("extra")
			}
			b.Add(fmt.Sprint("Part", i), value).After(last...)
			last = append(last[:0], value)
		}
		return passing(t, b, n, allReady, switchOff)
	}},
}

func onceOnly() *appBuilder {
	set := numbered("item")
	set.CreateOnce, set.When = true, whenSet("extra")
	return only(&set)
}

// cost returns the CPU time in milliseconds and the megabytes that the process spends during the work.
func cost(work func()) (cpu, allocated float64) {
	spent := func() (float64, float64) {
		var usage syscall.Rusage
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e6, float64(memory.TotalAlloc) / 1e6
	}
	cpuBefore, allocatedBefore := spent()
	work()
	cpu, allocated = spent()
	return cpu - cpuBefore, allocated - allocatedBefore
}

// Not beside the other tests, whose allocations would count.
func TestFault82TenTimesTheSizeAllocatesAboutTenTimesAsMuch(t *testing.T) {
	for _, g := range growths {
		t.Run(g.name, func(t *testing.T) {
			// Under the race detector a sync.Pool drops items at random, which one small run does not even out.
			var total, runs float64
			for ; total < 5 && runs < 20; runs++ {
				_, allocated := cost(g.prepare(t, 40))
				total += allocated
			}
			small := total / runs
			_, large := cost(g.prepare(t, 400))
			if large > 15*small {
				t.Errorf("ten times the size allocates %.0f times as much: %.1f MB", large/small, large)
			}
		})
	}
}

// BenchmarkGrowth measures each shape at its limit, and at a tenth and a hundredth of that.
func BenchmarkGrowth(b *testing.B) {
	for _, g := range growths {
		for _, n := range []int{g.limit / 100, g.limit / 10, g.limit} {
			b.Run(fmt.Sprint(g.name, "/", n), func(b *testing.B) {
				var cpu, allocated float64
				for range b.N {
					b.StopTimer()
					work := g.prepare(b, n)
					runtime.GC()
					b.StartTimer()
					c, a := cost(work)
					cpu, allocated = cpu+c, allocated+a
				}
				b.ReportMetric(cpu/float64(b.N), "cpu-ms/op")
				b.ReportMetric(allocated/float64(b.N), "MB/op")
			})
		}
	}
}
