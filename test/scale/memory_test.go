package scale

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/harness"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow/schedule"
)

// BenchmarkMemory measures what each App of the seven-dependent workload costs.
func BenchmarkMemory(b *testing.B) {
	s, names := newStage(b, newPart(b)), numbered("app", 1000 / *shrink)
	n, seven := float64(len(names)), spec{Contender: espalier, Seven: true, Elect: true}

	// One App first, so that the base includes what is built on first use.
	leader := s.start(seven)
	s.create(names[:1])
	leader.awaitReady(names[:1])
	base := leader.settledHeap()
	results.row("Seven dependents: heap with one primary").set(espalier, "%.1f MB", base/1e6)
	// A standby has built less.
	standby := s.start(seven)
	standby.awaitReady(names[:1])
	standbyBase := standby.settledHeap()
	standby.stop()
	perPrimary := func(what string, p *process, base float64) {
		results.row(fmt.Sprintf("Heap for each of %d: %s", len(names), what)).set(espalier, "%.1f kB", (p.settledHeap()-base)/(n-1)/1e3)
	}

	began := time.Now()
	s.create(names[1:])
	leader.awaitReady(names)
	rate := (n - 1) / time.Since(began).Seconds()
	perPrimary("the leader that made them", leader, base)

	standby = s.start(seven)
	standby.awaitReady(names)
	perPrimary("a standby", standby, standbyBase)
	standby.stop()
	leader.stop()
	stored := s.storedBytes() / n

	seven.Shard = schedule.Shard{Name: "other"}
	s.create([]string{"other"}, func(a *app) { a.Labels = map[string]string{schedule.ShardLabel: "other"} })
	other := s.start(seven)
	other.awaitReady([]string{"other"})
	perPrimary("another shard", other, base)

	results.row("Stored for each, with its dependents").set(espalier, "%.1f kB", stored/1e3)
	results.row("New primaries of seven dependents made Ready").set(espalier, "%.0f/s", rate)
}

// settledHeap returns the heap once it has stayed within 1% for two seconds.
func (p *process) settledHeap() (heap float64) {
	p.stage.await("the heap to settle", func() int {
		before := p.heap()
		time.Sleep(2 * time.Second)
		heap = p.heap()
		return int(100 * max(heap-before, before-heap) / heap)
	})
	return heap
}

// storedBytes adds up the objects as etcd holds them: Apps in JSON, the rest in protobuf.
func (s *stage) storedBytes() (total float64) {
	for _, list := range []client.ObjectList{
		&workload.AppList{}, &corev1.ConfigMapList{}, &corev1.ServiceList{}, &appsv1.StatefulSetList{}, &appsv1.DeploymentList{},
	} {
		harness.Must(s, s.cluster.Client.List(s.Context(), list, client.InNamespace(s.namespace)))
		harness.Must(s, meta.EachListItem(list, func(item runtime.Object) error {
			if _, custom := item.(*app); !custom {
				total += float64(item.(interface{ Size() int }).Size())
				return nil
			}
			encoded, err := json.Marshal(item)
			total += float64(len(encoded))
			return err
		}))
	}
	return total
}
