package controller

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/espalier/espalier/dependent"
	"github.com/espalier/espalier/examples/opensearch/api/v1alpha1"
)

const (
	nodeImage     = "opensearchproject/opensearch"
	nodeContainer = "opensearch"
	nodeHome      = "/usr/share/opensearch"
	// These annotate the pods, so that a change of what they read at their start rolls them.
	configHash      = "examples.espalier.dev/config-hash"
	certificateHash = "examples.espalier.dev/certificate-hash"
	// maxHeapMiB keeps the JVM's pointers compressed.
	maxHeapMiB = 31 << 10
)

func (g *graph) statefulSet(s *dependent.Scope, search *v1alpha1.OpenSearch) (*appsv1.StatefulSet, error) {
	p := g.Pools.Item(s)
	claims := appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	if search.Spec.DeleteVolumes {
		claims = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	}
	return &appsv1.StatefulSet{ObjectMeta: p.component().meta(search), Spec: appsv1.StatefulSetSpec{
		Replicas:    new(g.replicas(s, search, p)),
		Selector:    &metav1.LabelSelector{MatchLabels: p.component().labels(search)},
		ServiceName: discoveryComponent.name(search),
		Template:    g.poolPods(s, search),
		// After a full restart, no node can work until a majority has started.
		PodManagementPolicy: appsv1.ParallelPodManagement,
		// Upgrade.Restart replaces the pods, since it can see the shards.
		UpdateStrategy:                       appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
		PersistentVolumeClaimRetentionPolicy: &appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{WhenDeleted: claims, WhenScaled: claims},
		VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: dataVolume},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				StorageClassName: p.Storage.ClassName,
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: p.Storage.Size}},
			},
		}},
	}}, nil
}

func (g *graph) poolPods(s *dependent.Scope, search *v1alpha1.OpenSearch) corev1.PodTemplateSpec {
	p := g.Pools.Item(s)
	nodes := p.component()
	config, own := g.Pools.Settings.Lookup(s)
	if !own {
		config = g.Config.Get(s)
	}
	pods := g.nodePods(s, search, nodes, v1alpha1.Resources(p.Resources), config)
	node := &pods.Spec.Containers[0]
	node.VolumeMounts = append(node.VolumeMounts, corev1.VolumeMount{Name: dataVolume, MountPath: nodeHome + "/data"})
	if node.Env = append(node.Env, podField("node.attr.pod", "metadata.name")); p.has(v1alpha1.RoleClusterManager) {
		node.Env = append(node.Env, seedVariable(search))
	}
	selector := &metav1.LabelSelector{MatchLabels: nodes.labels(search)}
	pods.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
		{MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: selector},
	}
	return pods
}

func (g *graph) coordinatingNodes(s *dependent.Scope, search *v1alpha1.OpenSearch) (*appsv1.Deployment, error) {
	spec := search.Spec.CoordinatingNodes
	pods := g.nodePods(s, search, coordinatingComponent, spec.Resources, g.Config.Get(s))
	return deployment(search, coordinatingComponent, spec.Replicas, pods), nil
}

func (g *graph) nodePods(
	s *dependent.Scope, search *v1alpha1.OpenSearch, nodes component, resources v1alpha1.Resources, config *corev1.ConfigMap,
) corev1.PodTemplateSpec {
	security := search.Spec.Security
	pods := podTemplate(search, nodes, corev1.Container{
		Name:  nodeContainer,
		Image: nodeImage + ":" + search.Spec.Version,
		Env: []corev1.EnvVar{
			// The image turns a variable with a dotted name into a setting.
			podField("node.name", "metadata.name"),
			podField("network.publish_host", "status.podIP"),
			{Name: "OPENSEARCH_JAVA_OPTS", Value: heapOptions(resources)},
			{Name: "DISABLE_INSTALL_DEMO_CONFIG", Value: "true"},
			{Name: "DISABLE_SECURITY_PLUGIN", Value: strconv.FormatBool(security == nil)},
		},
		Ports:     []corev1.ContainerPort{{Name: "http", ContainerPort: httpPort}, {Name: "transport", ContainerPort: transportPort}},
		Resources: requirements(resources),
		// Only a node that has joined a cluster answers this.
		ReadinessProbe: httpProbe("/_cluster/health"),
	})
	pods.Labels[versionLabel] = search.Spec.Version
	pods.Annotations = map[string]string{configHash: dependent.ContentHash(config)}
	pods.Spec.TerminationGracePeriodSeconds = new(int64(120))
	// The file alone, since the folder holds the JVM's options and the keystore too.
	files := corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: config.Name}}}
	mount(&pods, "config", files, nodeHome+"/config/opensearch.yml", configKey(nodes))
	if security != nil {
		g.secureNodes(s, security, &pods)
	}
	return pods
}

func heapOptions(resources v1alpha1.Resources) string {
	return fmt.Sprintf("-Xms%dm -Xmx%[1]dm", min(resources.Memory.Value()/2>>20, maxHeapMiB))
}

func podField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
}
