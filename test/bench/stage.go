package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/schedule"
)

// patience bounds one operator's run, or one wait.
const patience = 5 * time.Minute

// stage is a bare API server on which operators are tried, one at a time.
type stage struct {
	*cluster.Cluster
	servers []int // the process IDs of the API server and etcd
}

// onStage calls use with a new cluster, so that no earlier work weighs on it.
func onStage(ctx context.Context, use func(*stage) error) (err error) {
	c, err := cluster.Start(ctx, cluster.Options{CRDs: []*apiextensionsv1.CustomResourceDefinition{workload.AppCRD()}, Scheme: workload.NewScheme()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()
	processes, err := procfs.AllProcs()
	if err != nil {
		return err
	}
	s := &stage{Cluster: c}
	for _, p := range processes {
		stat, err := p.Stat() // It fails for a process that has ended since.
		if err == nil && stat.PPID == os.Getpid() && stat.State != "Z" && (stat.Comm == "kube-apiserver" || stat.Comm == "etcd") {
			s.servers = append(s.servers, p.PID)
		}
	}
	if len(s.servers) != 2 {
		return fmt.Errorf("the API server and etcd should be two processes, and are %v", s.servers)
	}
	return use(s)
}

func appName(i int) string { return fmt.Sprintf("app%04d", i) }

// populate returns a new namespace that holds so many Apps, dealt out to the shards if there are any.
func (s *stage) populate(ctx context.Context, apps int, shards ...string) (string, error) {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bench-"}}
	if err := s.Client.Create(ctx, namespace); err != nil {
		return "", err
	}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range apps {
		a := workload.NewApp(namespace.Name, appName(i))
		if len(shards) > 0 {
			a.Labels = map[string]string{schedule.ShardLabel: shards[i%len(shards)]}
		}
		group.Go(func() error { return s.Client.Create(ctx, a) })
	}
	return namespace.Name, group.Wait()
}

// converge has an operator make new Apps Ready, and checks its work. It leaves their namespace in j.
func (s *stage) converge(ctx context.Context, j *job) (f figures, err error) {
	if j.Namespace, err = s.populate(ctx, j.Primaries); err != nil {
		return nil, err
	}
	if f, err = s.run(ctx, *j); err != nil || j.Shape != seven {
		return f, err
	}
	if err := errors.Join(s.verify(ctx, *j, 0), s.verify(ctx, *j, j.Primaries-1)); err != nil {
		return nil, fmt.Errorf("%s: %w", j.Contender, err)
	}
	return f, nil
}

// verify checks that an App owns its objects, and that they hold all that is desired.
func (s *stage) verify(ctx context.Context, j job, number int) error {
	a := workload.NewApp(j.Namespace, appName(number))
	if err := s.Client.Get(ctx, keyOf(a), a); err != nil {
		return err
	}
	for _, desired := range j.Shape.objects(a, j.Size) {
		live := emptyLike(desired)
		if err := s.Client.Get(ctx, keyOf(desired), live); err != nil {
			return err
		}
		if !metav1.IsControlledBy(live, a) || !holds(live, desired) {
			return fmt.Errorf("%T %s is not as desired: %v", live, live.GetName(), live)
		}
	}
	return nil
}

// run does a job in a new process, which has its own CPU time and heap, and remembers nothing.
func (s *stage) run(ctx context.Context, j job) (f figures, err error) {
	j.Kubeconfig, j.Servers = s.Kubeconfig, s.servers
	encoded, err := json.Marshal(j)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(j.Patience, patience))
	defer cancel()
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), jobVariable+"="+string(encoded)), os.Stderr
	if _, err := cmd.StdinPipe(); err != nil { // It closes when we die, which ends the operator.
		return nil, err
	}
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s, with %d primaries: %w", j.Contender, j.Primaries, errors.Join(err, ctx.Err()))
	}
	return f, json.Unmarshal(output, &f)
}
