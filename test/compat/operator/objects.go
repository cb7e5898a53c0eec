package main

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/espalier/espalier/dependent"
)

func meta(a *app, role string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: a.Name + "-" + role, Labels: map[string]string{"app": a.Name, "role": role}}
}

func pods(a *app, role string, annotations map[string]string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: meta(a, role).Labels, Annotations: annotations},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "main", Image: role + ":" + a.Spec.Version,
			Ports:     []corev1.ContainerPort{{ContainerPort: 80}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("0.5")}},
		}}},
	}
}

func deployment(a *app, role string, annotations map[string]string) *appsv1.Deployment {
	template := pods(a, role, annotations)
	return &appsv1.Deployment{ObjectMeta: meta(a, role), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(1)), Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}}
}

func statefulSet(a *app, annotations map[string]string) *appsv1.StatefulSet {
	template := pods(a, "nodes", annotations)
	return &appsv1.StatefulSet{ObjectMeta: meta(a, "nodes"), Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels}, Template: template,
	}}
}

// withResidue states an empty keyed list, which no manager can own.
func withResidue(_ *scope, a *app) (*unstructured.Unstructured, error) {
	idle := deployment(a, "residue", nil)
	idle.APIVersion, idle.Kind, idle.Spec.Replicas = "apps/v1", "Deployment", new(int32(0))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(idle)
	if err != nil {
		return nil, err
	}
	return &unstructured.Unstructured{Object: content}, unstructured.SetNestedSlice(content, []any{}, "spec", "template", "spec", "volumes")
}

func job(_ *scope, a *app, _ string) (*batchv1.Job, error) {
	template := pods(a, "index", nil)
	template.Spec.RestartPolicy = corev1.RestartPolicyNever
	return &batchv1.Job{ObjectMeta: meta(a, "index"), Spec: batchv1.JobSpec{Template: template, TTLSecondsAfterFinished: new(int32(3600))}}, nil
}

func service(_ *scope, a *app) (*corev1.Service, error) {
	m := meta(a, "web")
	return &corev1.Service{ObjectMeta: m, Spec: corev1.ServiceSpec{Selector: m.Labels, Ports: []corev1.ServicePort{{Port: 80}}}}, nil
}

func claim(_ *scope, a *app) (*corev1.PersistentVolumeClaim, error) {
	return &corev1.PersistentVolumeClaim{ObjectMeta: meta(a, "volume"), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}, nil
}

func clusterRole(_ *scope, a *app) (*rbacv1.ClusterRole, error) {
	m := meta(a, "reader")
	m.Name = dependent.ShortName(m.Name+".test.espalier.dev", dependent.MaxNameLength) // the dots make it end in a hash
	return &rbacv1.ClusterRole{ObjectMeta: m, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get"}}}}, nil
}
