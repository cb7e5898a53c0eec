package soak_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/faults/bucket"
	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

var visitors = flag.Int("visitors", 200, "how many primaries come and go in the test for leaks")

const (
	batch = 50 // how many of them exist at a time
	// heapSlack is for buffers, and for maps that keep their size. Leaking a kilobyte
	// for each of a thousand primaries takes twice as much.
	heapSlack = 512 << 10
	// goroutineSlack is for a connection or a watch that was being renewed at the first count.
	goroutineSlack = 4
)

func TestNothingRemainsOfPrimariesThatHaveGone(t *testing.T) {
	c := shared.Get(t)
	v := &visits{t: t, c: c, namespace: c.Namespace(t)}
	v.startOperator()
	for range 2 {
		v.comeAndGo(func() {})
	}
	objectsBefore, heapBefore, goroutinesBefore := frameworkObjects(), liveHeap(), runtime.NumGoroutine()

	for range *visitors/batch - 1 {
		v.comeAndGo(func() {})
	}
	// The heap profile is a sample. For the last batch it is complete, which is slow.
	rate := runtime.MemProfileRate
	defer func() { runtime.MemProfileRate = rate }()
	runtime.MemProfileRate = 1
	v.comeAndGo(func() {
		// Each measure must see the primaries while they exist, or it could not see a leak.
		objects, goroutines, heap := frameworkObjects().total(), runtime.NumGoroutine(), liveHeap()
		t.Logf("with %d primaries: %d goroutines, %d objects of the framework, %d KiB of heap", batch, goroutines, objects, heap>>10)
		if objects < objectsBefore.total()+3*batch || goroutines < goroutinesBefore+batch || heap < heapBefore+heapSlack {
			t.Error("that is too close to the figures without any")
		}
	})
	runtime.MemProfileRate = rate

	cluster.Eventually(t, "everything to be back where it began", func(context.Context) error {
		var errs []error
		// They are counted and not named, because a watch that is renewed has new ones.
		if goroutines := runtime.NumGoroutine(); goroutines > goroutinesBefore+goroutineSlack {
			var stacks strings.Builder
			err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
			errs = append(errs, err, fmt.Errorf("goroutines went from %d to %d; the commonest:\n%.3000s", goroutinesBefore, goroutines, &stacks))
		}
		if objects := frameworkObjects(); objects.total() > objectsBefore.total()+batch/5 {
			errs = append(errs, fmt.Errorf("the framework's live objects went from %d to %d (%v)", objectsBefore.total(), objects.total(), objects))
		}
		if heap := liveHeap(); heap > heapBefore+heapSlack {
			errs = append(errs, fmt.Errorf("the heap went from %d to %d KiB", heapBefore>>10, heap>>10))
		}
		return errors.Join(errs...)
	})
	t.Logf("before and after %d primaries: %d and %d goroutines, %d and %d objects of the framework, %d and %d KiB of heap", *visitors,
		goroutinesBefore, runtime.NumGoroutine(), objectsBefore.total(), frameworkObjects().total(), heapBefore>>10, liveHeap()>>10)
}

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // a sync.Pool survives one
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// frameworkObjects counts the live objects in the heap profile that Espalier's own code
// allocated, by function. Memos are among them, and every index entry of a primary.
func frameworkObjects() tally {
	const module = "github.com/espalier/espalier/"
	liveHeap()
	var records []runtime.MemProfileRecord
	n, complete := runtime.MemProfile(nil, false)
	for !complete {
		records = make([]runtime.MemProfileRecord, n+1000)
		n, complete = runtime.MemProfile(records, false)
	}
	objects := tally{}
	for _, record := range records[:n] {
		frames := runtime.CallersFrames(record.Stack())
		frame, more := frames.Next()
		// The runtime keeps what a goroutine once waited with, for the next that waits.
		for more && allocatesForCaller(frame.Function) && frame.Function != "runtime.acquireSudog" {
			frame, more = frames.Next()
		}
		if function, ours := strings.CutPrefix(frame.Function, module); ours && !strings.HasPrefix(function, "test/") {
			objects[function] += int(record.InUseObjects())
		}
	}
	return objects
}

// allocatesForCaller reports whether a function is the language's own way to allocate.
func allocatesForCaller(function string) bool {
	for _, prefix := range []string{"runtime.", "internal/runtime/", "slices.", "maps."} {
		if strings.HasPrefix(function, prefix) {
			return true
		}
	}
	return false
}

// visits brings primaries to an operator and takes them away again.
type visits struct {
	t         *testing.T
	c         *cluster.Cluster
	namespace string
	buckets   bucket.Service
	count     int
}

// withoutEvents is a manager that discards Events. client-go's recorder remembers each for
// six minutes, to merge repeats, and that would be all that the heap shows.
// R is the type of a recorder, which differs between the minors of controller-runtime.
type withoutEvents[R any] struct{ manager.Manager }

func (withoutEvents[R]) GetEventRecorder(string) R { return any(&events.FakeRecorder{}).(R) }

func discardEvents[R any](mgr manager.Manager, _ func(string) R) manager.Manager {
	return any(withoutEvents[R]{mgr}).(manager.Manager)
}

// startOperator does without the harness, which keeps every log line and request.
func (v *visits) startOperator() {
	// In a narrowed cache, each primary's Ref has a watch of its own.
	w, err := workflow.FromStruct[*App]("visits", &struct {
		Input    dependent.Ref[*App, *corev1.Secret]
		Password workload.Object[*corev1.Secret]
		Bucket   dependent.External[*App, string] `name:"Bucket"`
	}{
		dependent.Ref[*App, *corev1.Secret]{Name: inputName, Optional: func(*App) bool { return true }},
		workload.Object[*corev1.Secret]{Desired: password, CreateOnce: true},
		v.buckets.External(),
	})
	harness.Must(v.t, err)
	mgr, err := manager.New(v.c.Config, workflow.Narrow(manager.Options{
		Scheme: workload.NewScheme(), Logger: logr.Discard(), Metrics: metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true), MaxConcurrentReconciles: 16},
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{v.namespace: {}}},
	}, w))
	harness.Must(v.t, err)
	harness.Must(v.t, w.SetupWithManager(discardEvents(mgr, mgr.GetEventRecorder)))
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(v.t.Context()) }()
	v.t.Cleanup(func() { harness.Must(v.t, <-stopped) })
}

// comeAndGo takes a batch of new Apps through their lives. Some end behind a finalizer,
// and the rest through the garbage collector.
func (v *visits) comeAndGo(whileReady func()) {
	here := client.InNamespace(v.namespace)
	for range batch {
		v.count++
		app := &App{ObjectMeta: metav1.ObjectMeta{Namespace: v.namespace, Name: fmt.Sprint("visitor-", v.count)}}
		if v.count%2 == 0 {
			app.Spec.Values = map[string]string{"bucket": "a"}
		}
		harness.Must(v.t, v.c.Client.Create(v.t.Context(), app))
	}
	cluster.Eventually(v.t, "a batch to be Ready", func(ctx context.Context) error {
		var apps workload.AppList
		err := v.c.Client.List(ctx, &apps, here)
		for _, app := range apps.Items {
			if !meta.IsStatusConditionTrue(app.Status.Conditions, "Ready") {
				time.Sleep(200 * time.Millisecond) // leave the server to the operator
				return fmt.Errorf("%s has %+v", app.Name, app.Status.Conditions)
			}
		}
		return err
	})
	whileReady()
	harness.Must(v.t, v.c.Client.DeleteAllOf(v.t.Context(), &App{}, here))
	cluster.Eventually(v.t, "a batch to be gone", func(ctx context.Context) error {
		var apps workload.AppList
		var secrets corev1.SecretList
		err := errors.Join(v.c.Client.List(ctx, &apps, here, client.Limit(1)), v.c.Client.List(ctx, &secrets, here, client.Limit(1)))
		if len(apps.Items)+len(secrets.Items)+len(v.buckets.All()) > 0 {
			time.Sleep(200 * time.Millisecond)
			return errors.New("an App, a Secret or a bucket is left")
		}
		return err
	})
}
