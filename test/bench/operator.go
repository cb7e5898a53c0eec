package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// jobVariable makes this program an operator. It holds a job as JSON.
const jobVariable = "ESPALIER_BENCH_JOB"

// job is what an operator's process does before it prints its figures and ends.
type job struct {
	Kubeconfig, Namespace string
	Servers               []int
	Primaries             int

	Contender contender
	Workers   int    // for a peer
	Shard     string // for Espalier
	Shape     shape  // a peer knows seven and oneSet
	Size      int    // of the shape

	Work work
	// Window is for how long each kind of pass is repeated.
	Window time.Duration
	// Delay is added to each request.
	Delay time.Duration
	// Patience bounds the job, if the usual is too short.
	Patience time.Duration
	// Profiles, if set, is the folder for them.
	Profiles string
}

// A work names the method of operator that does a job.
type work int

const (
	creation work = iota
	passes
	arrivals
	restart
)

type app = workload.App

func isReady(a *app) bool {
	return a.Status.ObservedGeneration == a.Generation && meta.IsStatusConditionTrue(a.Status.Conditions, "Ready")
}

// operator is the inside of an operator's process.
type operator struct {
	job
	meter
	mgr       ctrl.Manager
	firstPass atomic.Pointer[time.Time]
	// Only Espalier has a workflow, and counts its calls of Desired.
	workflow *workflow.Workflow[*app]
	desired  atomic.Int64
}

func runOperator() error {
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the operator's parent has gone")
	}()
	o := &operator{}
	if err := json.Unmarshal([]byte(os.Getenv(jobVariable)), &o.job); err != nil {
		return err
	}
	if o.Profiles != "" && o.Work == creation { // It would distort the profiles of passes.
		runtime.MemProfileRate = 16 << 10
	}
	if err := o.newManager(); err != nil {
		return err
	}
	do := [...]func(context.Context) (figures, error){creation: o.converge, passes: o.passes, arrivals: o.arrivals, restart: o.restart}[o.Work]
	f, err := do(ctrl.LoggerInto(context.Background(), o.mgr.GetLogger()))
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(f)
}

func (o *operator) newManager() error {
	kubeconfig, err := os.ReadFile(o.Kubeconfig)
	if err != nil {
		return err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1 // As ctrl.GetConfig has it.
	config.Wrap(delayBy(o.Delay))
	config.Wrap(o.count)
	var logged atomic.Int32
	firstErrors := funcr.New(func(_, line string) {
		if logged.Add(1) <= 3 {
			log.Printf("%s: %s", o.Contender, line)
		}
	}, funcr.Options{Verbosity: -1})
	o.servers = o.Servers
	options, err := o.tune(ctrl.Options{
		Scheme: workload.NewScheme(), Logger: firstErrors, Metrics: server.Options{BindAddress: "0"},
		// DefaultNamespaces would put one more layer in front of the default cache.
		Cache:  cache.Options{DefaultFieldSelector: fields.OneTermEqualSelector(namespaceField, o.Namespace)},
		Client: client.Options{Cache: &client.CacheOptions{Unstructured: o.Contender == flux}},
	})
	if err == nil {
		o.mgr, err = ctrl.NewManager(config, options)
	}
	return err
}

// tune gives a manager's options the contender's cache.
func (o *operator) tune(options ctrl.Options) (_ ctrl.Options, err error) {
	if o.Contender == stripped {
		options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	}
	if !o.Contender.isEspalier() {
		return options, nil
	}
	o.workflow, err = o.Shape.declare(o.Size, func(string) {
		if o.desired.Add(1) == 1 {
			o.noteFirstPass()
		}
	})
	switch {
	case err != nil:
	case o.Contender == lean:
		options = workflow.Lean(options, o.workflow)
	case o.Shard != "":
		options.LeaderElectionID, options.LeaderElectionNamespace = manager, o.Namespace
		return workflow.Shard(options, schedule.Shard{Name: o.Shard}, o.workflow)
	}
	return options, err
}

func (o *operator) noteFirstPass() { o.firstPass.CompareAndSwap(nil, new(time.Now())) }

func (o *operator) start(ctx context.Context) {
	go func() { log.Fatalf("%s: the manager ended with %v", o.Contender, o.mgr.Start(ctx)) }()
}

// converge runs the contender's controller until every App is Ready and no more is sent.
func (o *operator) converge(ctx context.Context) (figures, error) {
	if err := o.setUp(); err != nil {
		return nil, err
	}
	allReady, err := o.watchReadiness(ctx, o.Primaries)
	if err != nil {
		return nil, err
	}
	emptyHeap := liveHeap()
	var took time.Duration
	var spent reading
	if err := o.profileCPU("create", func() error {
		before := o.read()
		o.start(ctx)
		took = (<-allReady).Sub(*o.firstPass.Load())
		o.awaitSilence()
		spent = o.read().minus(before)
		return nil
	}); err != nil {
		return nil, err
	}
	f := spent.each("create", o.Primaries)
	f["create/time"], f["create/heap"] = took.Seconds(), liveHeap()-emptyHeap
	return f, o.profileHeap("create")
}

func (o *operator) setUp() error {
	if o.Contender.isEspalier() {
		return o.workflow.SetupWithManager(o.mgr)
	}
	p := newPeer(o.Contender, o.mgr.GetClient())
	p.shape, p.size = o.Shape, o.Size
	return p.control(o.mgr, o.Workers, reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
		o.noteFirstPass()
		return p.Reconcile(ctx, req)
	}))
}

// watchReadiness returns a channel that gets the time whenever so many more Apps have become Ready.
func (o *operator) watchReadiness(ctx context.Context, apps int) (<-chan time.Time, error) {
	informer, err := o.mgr.GetCache().GetInformer(ctx, &app{})
	if err != nil {
		return nil, err
	}
	allReady, left := make(chan time.Time, 1), apps
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(before, after any) {
		switch was, is := isReady(before.(*app)), isReady(after.(*app)); {
		case was && !is:
			left++
		case is && !was:
			if left--; left == 0 && len(allReady) == 0 {
				allReady <- time.Now()
				left = apps
			}
		}
	}})
	return allReady, err
}
