package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
	"github.com/espalier/espalier/test/cluster"
	"github.com/espalier/espalier/test/cluster/proxy"
	"github.com/espalier/espalier/workflow"
)

// A cluster has eight objects, of which two are the dashboards'. Dedicated managers are one more, and each pool two.
const allDependents, dashboardsDependents, poolDependents = 8, 2, 2

var ownedKinds = []schema.GroupVersionKind{
	corev1.SchemeGroupVersion.WithKind("ConfigMap"), corev1.SchemeGroupVersion.WithKind("Service"),
	appsv1.SchemeGroupVersion.WithKind("StatefulSet"), appsv1.SchemeGroupVersion.WithKind("Deployment"),
	policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"),
}

// demo acts as a user through client, and sees all that the operator sends through proxy.
type demo struct {
	manifest *manifest
	client   client.Client
	node     *cluster.Node
	proxy    *proxy.Proxy
	operator *operator

	search v1alpha1.OpenSearch       // as last read
	began  time.Time                 // the start of this step
	told   int                       // the requests of this step that are narrated
	states map[string]workflow.State // as last narrated
	stuck  bool                      // the operator keeps looking at OpenSearch, so its passes do not break the silence
}

func (d *demo) run(ctx context.Context) error {
	d.states = map[string]workflow.State{}
	fmt.Println("Starting the operator behind a proxy that counts its requests. Lines with -> are those requests, less status writes.")
	if err := d.operator.start(); err != nil {
		return err
	}
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"The graph converges", d.converge},
		{"A hand edit is repaired", d.repair},
		{"Dashboards are switched off", d.switchOff},
		{"A bad change stops at its first pool, and the revert heals it", d.mistype},
		{"A restart sends nothing", d.restart},
		{"Deletion leaves only the data", d.remove},
	} {
		fmt.Printf("\n%d. %s\n", i+1, step.title)
		if err := step.run(ctx); err != nil {
			log := d.operator.logged("")
			return fmt.Errorf("step %d failed: %w\nThe operator last logged:\n%s", i+1, err, strings.Join(log[max(0, len(log)-10):], "\n"))
		}
	}
	fmt.Println("\nAll six steps passed.")
	return nil
}

func (d *demo) converge(ctx context.Context) error {
	// The probe answers before the controller starts, and that wait is not the graph's.
	err := d.await(ctx, func(ctx context.Context) error {
		if len(d.operator.logged("Starting workers")) == 0 {
			return errors.New("the operator has not started its workers")
		}
		return d.operator.ready(ctx)
	})
	if err != nil {
		return err
	}
	d.begin("Creating OpenSearch %s, from %s", d.key(), d.manifest.path)
	if err := d.client.Create(ctx, d.manifest.resource.DeepCopy()); err != nil {
		return err
	}
	sent, err := d.finish(ctx, "Ready", d.converged)
	if err != nil {
		return err
	}
	if len(d.search.Spec.NodePools) > 0 && *d.search.Spec.CoordinatingNodes.Replicas == 0 {
		// The clients' Service follows whichever pool is ready first.
		sent = sent.Where(func(r proxy.Request) bool { return r.Name != d.search.Name+"-http" || r.Code == http.StatusCreated })
	}
	return wantWrites(sent, d.wanted()+2) // the bootstrap's ConfigMap comes and goes
}

func (d *demo) repair(ctx context.Context) error {
	config := &corev1.ConfigMap{}
	key := client.ObjectKey{Namespace: d.search.Namespace, Name: d.search.Name + "-config"}
	if err := d.client.Get(ctx, key, config); err != nil {
		return err
	}
	original := maps.Clone(config.Data)
	config.Data["data.yml"] = "cluster.name: oops\n"
	d.begin("Overwriting data.yml in ConfigMap %s", key.Name)
	if err := d.client.Update(ctx, config, client.FieldOwner("kubectl-edit")); err != nil {
		return err
	}
	sent, err := d.finish(ctx, "Restored", func(ctx context.Context) error {
		if err := d.client.Get(ctx, key, config); err != nil {
			return err
		}
		if !maps.Equal(config.Data, original) {
			return errors.New("the edit is still there")
		}
		return d.converged(ctx)
	})
	if err != nil {
		return err
	}
	for _, line := range d.operator.logged(`"drift"`) {
		fmt.Println("  The operator logged:", line)
	}
	return wantWrites(sent, 1)
}

func (d *demo) switchOff(ctx context.Context) error {
	if !*d.search.Spec.Dashboards.Enabled {
		fmt.Println("  The manifest has them off, so they are switched on first.")
		if err := d.switchDashboards(ctx, true); err != nil {
			return err
		}
	}
	return d.switchDashboards(ctx, false)
}

func (d *demo) switchDashboards(ctx context.Context, on bool) error {
	d.begin("Setting spec.dashboards.enabled to %t", on)
	sent, err := d.edit(ctx, fmt.Sprintf(`{"dashboards": {"enabled": %t}}`, on), "Ready", d.converged)
	if err != nil {
		return err
	}
	return wantWrites(sent, dashboardsDependents)
}

func (d *demo) restart(ctx context.Context) error {
	d.begin("Stopping the operator, and starting a new process")
	if err := d.operator.stop(); err != nil {
		return err
	}
	if err := d.operator.start(); err != nil {
		return err
	}
	sent, err := d.finish(ctx, "It has filled its cache and run a whole pass", func(ctx context.Context) error {
		if _, ended := d.operator.passes(); ended == 0 {
			return errors.New("the operator has run no pass")
		}
		return d.converged(ctx)
	})
	if err != nil {
		return err
	}
	if sent := append(sent.Counted(), sent.Events()...); len(sent) > 0 {
		return fmt.Errorf("the operator should have sent nothing, and sent:\n%s", sent)
	}
	return nil
}

func (d *demo) remove(ctx context.Context) error {
	d.begin("Deleting OpenSearch %s", d.key())
	if err := d.client.Delete(ctx, &d.search); err != nil {
		return err
	}
	_, err := d.finish(ctx, "The garbage collector has removed its objects and pods", func(ctx context.Context) error {
		if err := d.readResource(ctx); err == nil {
			return errors.New("the resource is still there")
		}
		return d.wantObjects(ctx, 0, slices.Concat(ownedKinds, []schema.GroupVersionKind{corev1.SchemeGroupVersion.WithKind("Pod")})...)
	})
	if err != nil {
		return err
	}
	claims, _ := d.nodes()
	if d.search.Spec.DeleteVolumes {
		claims = 0
	}
	err = d.await(ctx, func(ctx context.Context) error {
		return d.wantObjects(ctx, int(claims), corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"))
	})
	if err != nil {
		return err
	}
	fmt.Printf("  Volume claims kept: %d.\n", claims)
	return nil
}

func (d *demo) key() client.ObjectKey { return client.ObjectKeyFromObject(d.manifest.resource) }

func (d *demo) readResource(ctx context.Context) error {
	var search v1alpha1.OpenSearch
	err := d.client.Get(ctx, d.key(), &search)
	if err == nil {
		d.search = search
	}
	return err
}

// wanted is the number of objects that the cluster should have.
func (d *demo) wanted() int {
	objects := allDependents + poolDependents*len(d.search.Spec.NodePools)
	if !*d.search.Spec.Dashboards.Enabled {
		objects -= dashboardsDependents
	}
	if d.search.Spec.ClusterManagerNodes != nil {
		objects++
	}
	return objects
}

// converged checks that the status says Ready, and that the objects bear it out.
func (d *demo) converged(ctx context.Context) error {
	spec, status := d.search.Spec, d.search.Status
	_, dataNodes := d.nodes()
	ready := meta.FindStatusCondition(status.Conditions, "Ready")
	switch {
	case ready == nil || ready.ObservedGeneration != d.search.Generation:
		return errors.New("the operator has not reported on this spec")
	case ready.Status != metav1.ConditionTrue:
		return fmt.Errorf("it is not ready: %s", ready.Message)
	case status.ReadyDataNodes != dataNodes || status.ReadyCoordinatingNodes != *spec.CoordinatingNodes.Replicas:
		return fmt.Errorf("it is Ready with %d data nodes and %d coordinating nodes", status.ReadyDataNodes, status.ReadyCoordinatingNodes)
	}
	return d.wantObjects(ctx, d.wanted(), ownedKinds...)
}

// wantObjects checks how many objects of some kinds the cluster has for the resource.
func (d *demo) wantObjects(ctx context.Context, want int, kinds ...schema.GroupVersionKind) error {
	var found int
	for _, kind := range kinds {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(kind)
		err := d.client.List(ctx, list, client.InNamespace(d.search.Namespace), client.MatchingLabels{"app.kubernetes.io/instance": d.search.Name})
		if err != nil {
			return err
		}
		found += len(list.Items)
	}
	if found != want {
		return fmt.Errorf("it has %d objects, and should have %d", found, want)
	}
	return nil
}

func wantWrites(sent proxy.Requests, want int) error {
	if writes := dependentWrites(sent); len(writes) != want {
		return fmt.Errorf("the operator should have sent %d writes to dependents, and sent %d:\n%s", want, len(writes), writes)
	}
	return nil
}
