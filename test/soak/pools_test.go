package soak_test

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/test/workload"
	"github.com/espalier/espalier/workflow"
)

// addPools adds an Each with an item for each letter of the value "pools".
func (s *soak) addPools(b *workflow.Builder[*App], release *dependent.Value[*App, string]) {
	each := &workflow.Each[*App, string]{
		AtOnce: 1, Key: func(pool string) string { return pool },
		Items: func(a *App) ([]string, error) { return strings.Split(a.Spec.Values["pools"], ""), nil },
	}
	settings := &workload.Object[*corev1.ConfigMap]{Desired: func(scope *dependent.Scope, a *App) (*corev1.ConfigMap, error) {
		return configMap(a, "settings-"+each.Item(scope), release.Get(scope)), nil
	}}
	nodes := &workload.Object[*corev1.Secret]{
		Desired: func(scope *dependent.Scope, a *App) (*corev1.Secret, error) {
			return &corev1.Secret{ObjectMeta: named(a, "nodes-"+each.Item(scope))}, nil
		},
		BeforeRemove: func(_ *dependent.Scope, _ *App, nodes *corev1.Secret) error {
			return s.faults.outside(func() { s.drained.Store(nodes.UID, true) })
		},
	}
	disk := s.buckets.External()
	disk.When, disk.ID = nil, func(_ *dependent.Scope, a *App) (string, error) { return a.Name + "/disk-" + each.KeyOf(a), nil }

	members := b.Each("Pools", each)
	members.Add("Settings", settings).DependsOn(release)
	members.Add("Disk", &disk)
	members.Add("Nodes", nodes).DependsOn(settings)
}

// wantPools adds to a world what should exist for an App's pools.
func (w world) wantPools(app *App, input string) {
	name, version, ours := app.Name, app.Spec.Version, " of "+string(app.UID)
	for _, pool := range app.Spec.Values["pools"] {
		w["ConfigMap "+name+"-settings-"+string(pool)] = version + "+" + input + ours
		w["Secret "+name+"-nodes-"+string(pool)] = ours
		w["bucket "+name+"/disk-"+string(pool)] = version
	}
}

// judgeDrain follows each delete of an object by the operator.
func (s *soak) judgeDrain(obj client.Object) {
	if _, drained := s.drained.Load(obj.GetUID()); !drained && obj.GetUID() != "" && strings.Contains(obj.GetName(), "-nodes-") {
		s.harm.add("lost: the operator deleted %s before it was drained", idOf(obj))
	}
}
