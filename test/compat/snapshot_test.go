//go:build compat

package compat

import (
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/harness"
)

// kinds has the API version of each kind that the operator's primaries lead to.
var kinds = map[string]string{
	"App": "test.espalier.dev/v1", "ClusterRole": "rbac.authorization.k8s.io/v1",
	"ConfigMap": "v1", "Secret": "v1", "Service": "v1", "PersistentVolumeClaim": "v1", "Pod": "v1",
	"Deployment": "apps/v1", "StatefulSet": "apps/v1", "Job": "batch/v1",
}

// kept is what a handover must not change of an object.
type kept struct {
	UID            types.UID
	Template, Data map[string]any
}

// snapshot returns the objects that have the labels, by kind and name.
func snapshot(t *testing.T, c *cluster.Cluster, labelled client.ListOption) map[string]kept {
	t.Helper()
	objects := map[string]kept{}
	for kind, version := range kinds {
		list := &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": version, "kind": kind + "List"}}
		if err := c.Client.List(t.Context(), list, labelled); !meta.IsNoMatchError(err) { // not every cluster has Apps
			harness.Must(t, err)
		}
		for _, item := range list.Items {
			// The cluster's own controllers remove these pods in their own time.
			phase, _, _ := unstructured.NestedString(item.Object, "status", "phase")
			if kind == "Pod" && (phase == "Succeeded" || item.GetDeletionTimestamp() != nil) {
				continue
			}
			template, _, _ := unstructured.NestedMap(item.Object, "spec", "template")
			data, _, _ := unstructured.NestedMap(item.Object, "data")
			objects[kind+" "+item.GetName()] = kept{UID: item.GetUID(), Template: template, Data: data}
		}
	}
	return objects
}
