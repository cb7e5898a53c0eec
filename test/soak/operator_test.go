package soak_test

import (
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/workflow"
	"github.com/espalier/espalier/workflow/schedule"
)

// operators is the replicas of the operator. Only one runs passes at a time.
type operators struct {
	operator *replica // the leader
	replicas []*replica
	cache    string // how the next manager sets up its cache
	lean     bool
	older    bool // whether the next manager has the older graph
}

// replica is an operator behind a proxy of its own.
type replica struct {
	*harness.Operator
	manager  manager.Manager
	workflow *workflow.Workflow[*App]
	shard    string
}

// newReplica starts the leader if there is none, and otherwise a standby, which only watches Apps.
func (s *soak) newReplica() *replica {
	r, p := &replica{}, s.c.Proxy(s.t)
	p.Intercept(s.runs.intercept) // before the gate and the faults, to see what the operator is told
	p.Intercept(s.gate.intercept)
	p.Intercept(s.faults.intercept)
	p.Intercept(s.interceptDelete) // after them, to see what the server does
	r.Operator = harness.Start(s.t, s.c, harness.Config{
		Namespaces: []string{s.namespace}, Proxy: p, PassBegins: s.deletes.passBegins,
		Options: func(o manager.Options) manager.Options {
			r.workflow, r.shard = s.build(s.older), ""
			switch s.cache {
			case "narrowed":
				o = workflow.Narrow(o, r.workflow)
			case "blue", "green": // each of these shards takes all Apps, so a change between them is a move
				o.LeaderElectionID, r.shard = "soak", s.cache
				var err error
				o, err = workflow.Shard(o, schedule.Shard{Name: r.shard, Unlabelled: true}, r.workflow)
				harness.Must(s.t, err)
				o.LeaderElection = false // the soak says who leads
			case "stripped":
				o.Cache.DefaultTransform = cache.TransformStripManagedFields()
			}
			if s.lean {
				o = workflow.Lean(o, r.workflow)
			}
			return o
		},
		Setup: func(mgr manager.Manager) error {
			if r.manager = mgr; s.operator == nil || s.operator == r {
				return s.lead(r)
			}
			_, err := mgr.GetCache().GetInformer(s.t.Context(), &App{})
			return err
		},
	})
	s.replicas = append(s.replicas, r)
	return r
}

func (s *soak) lead(r *replica) error {
	s.deletes.operatorStarts(s.older)
	return r.workflow.SetupWithManager(r.manager, workflow.Schedule(schedule.Options[*App]{
		Backoff: schedule.Backoff{First: 10 * time.Millisecond, Max: 200 * time.Millisecond},
	}), workflow.Rollout(workflow.RolloutOptions[*App]{AtOnce: atOnce}))
}

// startStandby returns the other replica, once it has seen every App.
func (s *soak) startStandby() *replica {
	var standby *replica
	for _, r := range s.replicas {
		if r != s.operator {
			standby = r
			standby.Start()
		}
	}
	if standby == nil {
		standby = s.newReplica()
	}
	standby.manager.GetCache().WaitForCacheSync(s.t.Context())
	return standby
}

// killOperator first lets it put back any state that only it knows.
func (s *soak) killOperator() {
	s.await("the wiped state to be put back", s.faults.kill)
	s.note("", "the operator is killed")
}

// buryOperator waits for a killed operator to end.
func (s *soak) buryOperator() {
	s.operator.Stop()
	s.runs.excuseAll()
	s.faults.killed.Store(false)
	s.faults.proxy.Restore()
}

func (s *soak) reviveOperator() {
	if s.faults.killed.Load() {
		s.buryOperator()
		s.note("", fmt.Sprintf("a new operator starts; its cache is %s, lean: %t, and its graph older: %t", s.cache, s.lean, s.older))
		s.operator.Start()
	}
}

// handOver kills the leader, and lets a standby take its place.
func (s *soak) handOver(standby *replica) {
	s.killOperator()
	s.buryOperator()
	s.note("", "the standby leads")
	s.operator = standby
	s.faults.moveTo(standby.Proxy)
	harness.Must(s.t, s.lead(standby))
}

// awaitPass waits until the operator that runs now has begun a pass for an App.
func (s *soak) awaitPass(name string) {
	s.await("a pass", func() error {
		if s.faults.killed.Load() || !s.deletes.hasPassed(name) {
			return fmt.Errorf("%s has had none", name)
		}
		return nil
	})
}

func (s *soak) passes() (n int) {
	for _, r := range s.replicas {
		begun, _ := r.Passes()
		n += begun
	}
	return n
}
