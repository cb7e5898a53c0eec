package cluster

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/espalier/espalier/test/cluster/process"
)

const (
	nodeName    = "stand-in"
	nodeWorkers = 8
)

// Node stands in for the scheduler, the kubelet and a storage provisioner. It binds each pod and
// the claims that it mounts, reports the pod's status, and finishes its deletion. Unless a pod's
// image is among Options.Images, it runs nothing and does not look at the pod's ConfigMaps and Secrets.
type Node struct {
	// Processes runs the pods of Options.Images, and is nil without any. Of a PodPlan, only
	// PodPending and the delays apply to those pods.
	Processes *process.Runtime

	clientset kubernetes.Interface
	pods      cache.SharedIndexInformer
	queue     workqueue.TypedRateLimitingInterface[cache.ObjectName]
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mu     sync.Mutex
	plans  map[string]func(*corev1.Pod) PodPlan // by namespace
	seen   map[types.UID]*sighting              // of the pods that exist
	lastIP netip.Addr
}

// sighting is what the node remembers of a pod. The API's timestamps are too coarse for delays.
type sighting struct {
	created, deleted time.Time
	ip               string
}

// PodPlan is what the node does with one pod. The zero value is a healthy pod with no delays.
type PodPlan struct {
	State PodState
	// StartDelay keeps the pod Pending for this long after its creation.
	StartDelay time.Duration
	// StopDelay keeps the pod terminating for this long after its deletion.
	StopDelay time.Duration
}

// Plan decides the fate of the pods in a namespace, those that exist included, until the next call
// for that namespace. A nil plan makes them healthy again. The function is called concurrently each
// time a pod changes, and must not change the pod. A pod that has finished stays finished.
func (n *Node) Plan(namespace string, plan func(*corev1.Pod) PodPlan) {
	n.mu.Lock()
	n.plans[namespace] = plan
	n.mu.Unlock()
	pods, _ := n.pods.GetIndexer().ByIndex(cache.NamespaceIndex, namespace) // the index exists
	for _, pod := range pods {
		n.notice(pod)
	}
}

func startNode(ctx context.Context, clientset kubernetes.Interface, dir string, images map[string]process.Image) (*Node, error) {
	if err := registerNode(ctx, clientset); err != nil {
		return nil, err
	}
	pods := listFirst{cache.NewListWatchFromClient(clientset.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, fields.Everything())}
	n := &Node{
		clientset: clientset,
		pods:      cache.NewSharedIndexInformer(pods, &corev1.Pod{}, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}),
		queue:     workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](5*time.Millisecond, time.Second)),
		plans:     map[string]func(*corev1.Pod) PodPlan{},
		seen:      map[types.UID]*sighting{},
		lastIP:    netip.MustParseAddr("127.1.0.0"), // so that whoever dials a pod stays on loopback
	}
	_, err := n.pods.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    n.notice,
		UpdateFunc: n.replace,
		DeleteFunc: n.forget,
	})
	if err != nil {
		return nil, err
	}
	if len(images) > 0 {
		if err := n.startProcesses(dir, images); err != nil {
			return nil, err
		}
	}
	ctx, n.cancel = context.WithCancel(context.WithoutCancel(ctx))
	n.running.Go(func() { n.pods.RunWithContext(ctx) })
	for range nodeWorkers {
		n.running.Go(func() { n.work(ctx) })
	}
	return n, nil
}

// listFirst keeps an informer from streaming its first fill. While that finds the API server down, it
// sleeps through the end of its context, and after a few restarts would hold up Stop for a minute.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

func (n *Node) startProcesses(dir string, images map[string]process.Image) (err error) {
	// Processes bind their addresses, so keep clear of other clusters on this machine.
	n.lastIP = netip.AddrFrom4([4]byte{127, byte(2 + rand.IntN(250)), byte(rand.IntN(256)), 0})
	if err := os.Chmod(dir, 0o711); err != nil { // they may run as another user
		return err
	}
	n.Processes, err = process.Start(filepath.Join(dir, "node"), n.clientset, images, func(pod *corev1.Pod) { n.notice(pod) })
	return err
}

func registerNode(ctx context.Context, clientset kubernetes.Interface) error {
	node, err := clientset.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName, Labels: map[string]string{corev1.LabelHostname: nodeName, corev1.LabelOSStable: "linux"}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	node.Spec.Taints = nil // admission marks a new node not ready, which would keep DaemonSets off it
	_, err = clientset.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (n *Node) stop() {
	n.cancel()
	n.queue.ShutDown()
	n.running.Wait()
	if n.Processes != nil {
		n.Processes.Stop()
	}
}

func (n *Node) notice(pod any) {
	n.queue.Add(cache.MetaObjectToName(pod.(*corev1.Pod)))
}

// replace also covers a pod that was deleted and created again while the watch was down.
func (n *Node) replace(old, pod any) {
	if old.(*corev1.Pod).UID != pod.(*corev1.Pod).UID {
		n.forget(old)
	}
	n.notice(pod)
}

func (n *Node) forget(pod any) {
	if tombstone, ok := pod.(cache.DeletedFinalStateUnknown); ok {
		pod = tombstone.Obj
	}
	if n.Processes != nil {
		n.Processes.Forget(pod.(*corev1.Pod).UID)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.seen, pod.(*corev1.Pod).UID)
}

func (n *Node) work(ctx context.Context) {
	lister := corelisters.NewPodLister(n.pods.GetIndexer())
	for {
		key, shutdown := n.queue.Get()
		if shutdown {
			return
		}
		if pod, err := lister.Pods(key.Namespace).Get(key.Name); err == nil && n.advance(ctx, pod) != nil {
			n.queue.AddRateLimited(key)
		} else {
			n.queue.Forget(key)
		}
		n.queue.Done(key)
	}
}

// advance takes a pod one step on. The event of that step brings the next.
func (n *Node) advance(ctx context.Context, pod *corev1.Pod) error {
	plan, seen := n.planFor(pod)
	pods := n.clientset.CoreV1().Pods(pod.Namespace)
	finished := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	switch {
	case pod.DeletionTimestamp != nil:
		if n.Processes != nil && !n.Processes.Terminate(pod) || n.postpone(pod, seen.deleted.Add(plan.StopDelay)) {
			return nil
		}
		if !finished && len(pod.Finalizers) > 0 { // a Job holds its pod until it has seen it end
			return n.report(ctx, pod, podStatus(pod, exited(137), seen))
		}
		return client.IgnoreNotFound(pods.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		}))
	case finished, plan.State == PodPending, len(pod.Spec.SchedulingGates) > 0, n.postpone(pod, seen.created.Add(plan.StartDelay)):
		return nil
	case pod.Spec.NodeName == "":
		if err := n.bindClaims(ctx, pod); err != nil {
			return err
		}
		return pods.Bind(ctx, &corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
			Target:     corev1.ObjectReference{Kind: "Node", Name: nodeName},
		}, metav1.CreateOptions{})
	default:
		return n.report(ctx, pod, podStatus(pod, n.run(pod, plan, seen), seen))
	}
}

// run returns the status of the pod's containers: that of its process, or else the planned one.
func (n *Node) run(pod *corev1.Pod, plan PodPlan, seen sighting) corev1.ContainerStatus {
	if n.Processes == nil {
		return plan.State.containers(pod)
	}
	status, runs := n.Processes.Run(pod, seen.ip)
	if !runs {
		return plan.State.containers(pod)
	}
	if now, _, _ := n.pods.GetStore().Get(pod); now == nil || now.(*corev1.Pod).UID != pod.UID {
		n.forget(pod) // it went while we were starting it
	}
	return status
}

func (n *Node) planFor(pod *corev1.Pod) (PodPlan, sighting) {
	n.mu.Lock()
	known := n.seen[pod.UID]
	if known == nil {
		n.lastIP = n.lastIP.Next()
		known = &sighting{created: time.Now(), ip: n.lastIP.String()}
		n.seen[pod.UID] = known
	}
	if pod.DeletionTimestamp != nil && known.deleted.IsZero() {
		known.deleted = time.Now()
	}
	plan, seen := n.plans[pod.Namespace], *known
	n.mu.Unlock()
	if plan == nil {
		return PodPlan{}, seen
	}
	return plan(pod), seen
}

// postpone reports whether until is still ahead, and if so arranges to see the pod again then.
func (n *Node) postpone(pod *corev1.Pod, until time.Time) bool {
	left := time.Until(until)
	if left > 0 {
		n.queue.AddAfter(cache.MetaObjectToName(pod), left)
	}
	return left > 0
}

func (n *Node) report(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	if equality.Semantic.DeepEqual(pod.Status, status) {
		return nil
	}
	pod = pod.DeepCopy()
	pod.Status = status
	_, err := n.clientset.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// bindClaims acts as a storage class that waits for the first consumer. No volume is created.
func (n *Node) bindClaims(ctx context.Context, pod *corev1.Pod) error {
	claims := n.clientset.CoreV1().PersistentVolumeClaims(pod.Namespace)
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := claims.Get(ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.Status.Phase == corev1.ClaimBound {
			continue
		}
		if claim.Spec.VolumeName == "" {
			claim.Spec.VolumeName = "pvc-" + string(claim.UID)
			if claim, err = claims.Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		claim.Status.Phase = corev1.ClaimBound
		claim.Status.AccessModes, claim.Status.Capacity = claim.Spec.AccessModes, claim.Spec.Resources.Requests
		if _, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
