package content

import (
	"encoding/json"
	"hash/maphash"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"
)

// storedDeployment is a small one, with the defaults that the server adds.
const storedDeployment = `
metadata: {name: web, namespace: shop, labels: {app: web}}
spec:
  replicas: 2
  revisionHistoryLimit: 10
  progressDeadlineSeconds: 600
  selector: {matchLabels: {app: web}}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}}
  template:
    metadata: {labels: {app: web}}
    spec:
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
      containers:
      - name: main
        image: web:2
        imagePullPolicy: IfNotPresent
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        ports: [{name: http, containerPort: 80, protocol: TCP}]
        resources: {requests: {memory: 1Gi}}
        readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 10, timeoutSeconds: 1, successThreshold: 1, failureThreshold: 3}
`

func measure[T any](b *testing.B, name string, work func(*appsv1.Deployment) (T, error)) {
	deployment := &appsv1.Deployment{}
	if err := yaml.UnmarshalStrict([]byte(storedDeployment), deployment); err != nil {
		b.Fatal(err)
	}
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if _, err := work(deployment); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkAgainstTheConverter(b *testing.B) {
	measure(b, "Object", func(d *appsv1.Deployment) (map[string]any, error) { return Object(d) })
	measure(b, "ToUnstructured", func(d *appsv1.Deployment) (map[string]any, error) {
		return runtime.DefaultUnstructuredConverter.ToUnstructured(d)
	})
}

func BenchmarkOneField(b *testing.B) {
	measure(b, "Cursor", func(d *appsv1.Deployment) (bool, error) {
		root, err := CursorOn(d)
		return root.Field("spec").Field("replicas").Exists(), err
	})
	measure(b, "Object", func(d *appsv1.Deployment) (bool, error) {
		content, err := Object(d)
		return asMap(content["spec"])["replicas"] != nil, err
	})
}

func BenchmarkHash(b *testing.B) {
	measure(b, "Hash", func(d *appsv1.Deployment) (uint64, error) { return Hash(d) })
	measure(b, "JSON", func(d *appsv1.Deployment) (uint64, error) {
		text, err := json.Marshal(d)
		return maphash.Bytes(processSeed, text), err
	})
}
