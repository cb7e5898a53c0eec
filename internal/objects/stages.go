package objects

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/espalier/espalier/internal/kinds"
)

// stage orders the kinds of a mixed node. They are written from the first stage, and removed from the last.
type stage uint8

const (
	containers stage = iota // Namespaces and CRDs
	accounts                // a Secret for a token is deleted if its account is missing
	settings                // any other built-in kind. By name, a role comes before its binding
	workloads
	customResources // these are removed while their controller still runs
	interceptors    // webhooks and APIServices, which fail requests until their pods run
)

func stageOf(kind schema.GroupKind) stage {
	switch kind.String() {
	case kinds.Namespace.String(), kinds.Definition.String():
		return containers
	case "ServiceAccount":
		return accounts
	case "Pod", "ReplicationController", "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "Job.batch", "CronJob.batch":
		return workloads
	}
	switch {
	case kind.Group == "admissionregistration.k8s.io" || kind.Group == "apiregistration.k8s.io":
		return interceptors
	case kinds.Native(kind):
		return settings
	}
	return customResources
}

func compareKinds(a, b schema.GroupVersionKind) int {
	return cmp.Or(cmp.Compare(stageOf(a.GroupKind()), stageOf(b.GroupKind())),
		cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version))
}
