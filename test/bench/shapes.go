package main

import (
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// manager is every contender's field manager.
const manager = "bench"

// A shape is what a primary is made of.
type shape string

const (
	seven   shape = ""           // the workload
	layered shape = "dependents" // so many ConfigMaps, each a dependent
	oneSet  shape = "items"      // so many ConfigMaps, in one Set
	pools   shape = "pools"      // an Each of so many items, with two ConfigMaps each
	slow    shape = "slow"       // slowNodes
)

const layerWidth = 10

// parents gives a node of the layered graph three in the layer before.
func parents(node int) []int {
	first := (node/layerWidth - 1) * layerWidth
	if first < 0 {
		return nil
	}
	return []int{first + node%layerWidth, first + (node+1)%layerWidth, first + (node+3)%layerWidth}
}

func (s shape) dependents(size int) int {
	return map[shape]int{seven: 7, layered: size, oneSet: 1, pools: 2 * size}[s]
}

// declare builds the workflow. called is told of each call of a Desired.
func (s shape) declare(size int, called func(dependent string)) (*workflow.Workflow[*app], error) {
	b := workflow.New[*app](manager)
	switch s {
	case seven:
		return workflow.FromStruct[*app](manager, workload.NewSeven(called).ReadyAtOnce())
	case layered:
		addConfigMaps(b, size, parents, func(int) { called("") })
	case slow:
		addConfigMaps(b, len(slowNodes), func(node int) []int { return slowNodes[node].parents }, func(node int) {
			called("")
			time.Sleep(slowWork(node))
		})
	case pools:
		addPools(b, size, called)
	case oneSet:
		b.Add("Items", &dependent.Set[*app, *corev1.ConfigMap]{Desired: func(_ *dependent.Scope, a *app) ([]*corev1.ConfigMap, error) {
			called("")
			return setItems(a, size), nil
		}})
	}
	return b.Build()
}

// addPools adds an Each that changes one item at a time, and a dependent that reads all its items.
func addPools(b *workflow.Builder[*app], n int, called func(dependent string)) {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	each := &workflow.Each[*app, int]{Items: func(*app) ([]int, error) { return items, nil }, Key: strconv.Itoa, AtOnce: 1}
	var members [2]workload.Object[*corev1.ConfigMap]
	for i := range members {
		members[i].Desired = func(s *dependent.Scope, a *app) (*corev1.ConfigMap, error) {
			called("")
			return numberedConfigMap(a, 2*each.Item(s)+i), nil
		}
	}
	group := b.Each("Pools", each)
	group.Add("First", &members[0])
	group.Add("Second", &members[1]).DependsOn(&members[0])
	b.Add("Names", &dependent.Value[*app, []string]{Compute: func(s *dependent.Scope, _ *app) (names []string, _ error) {
		for _, key := range each.Keys(s) {
			names = append(names, members[1].Get(each.At(s, key)).Name)
		}
		return names, nil
	}}).DependsOn(group.All())
}

// addConfigMaps adds n dependents, each after its parents. Their Desired begins with work.
func addConfigMaps(b *workflow.Builder[*app], n int, parents func(node int) []int, work func(node int)) {
	nodes := make([]workload.Object[*corev1.ConfigMap], n)
	for i := range nodes {
		nodes[i].Desired = func(_ *dependent.Scope, a *app) (*corev1.ConfigMap, error) {
			work(i)
			return numberedConfigMap(a, i), nil
		}
		added := b.Add("Node"+strconv.Itoa(i), &nodes[i])
		for _, parent := range parents(i) {
			added.DependsOn(&nodes[parent])
		}
	}
}

// objects returns what a peer writes for a shape, each after those that it depends on.
func (s shape) objects(a *app, size int) (objects []client.Object) {
	if s == seven {
		return sevenObjects(a)
	}
	for _, item := range setItems(a, size) {
		item.Namespace, objects = a.Namespace, append(objects, item)
	}
	return objects
}

func setItems(a *app, size int) []*corev1.ConfigMap {
	if a.Name == warmUp {
		size = 1
	}
	items := make([]*corev1.ConfigMap, size)
	for i := range items {
		items[i] = numberedConfigMap(a, i)
	}
	return items
}

func numberedConfigMap(a *app, i int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: a.Name + "-" + strconv.Itoa(i)},
		Data:       map[string]string{"version": a.Spec.Version},
	}
}
