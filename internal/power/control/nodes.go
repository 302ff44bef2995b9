package control

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// CertificateConfigMap has the certificate of Dormouse's identity, without its key. Node agents know the controller by
	// it, and so no node needs to hold that key.
	CertificateConfigMap = "dormouse-certificate"

	nodeAgentIndex = "nodeAgent"
)

// PublishCertificate writes CertificateConfigMap, which the chart creates empty.
func PublishCertificate(ctx context.Context, api client.Client, namespace string, identity *tls.Config) error {
	var published corev1.ConfigMap
	certificate := CertificateOf(identity)
	err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: CertificateConfigMap}, &published)
	if err == nil && published.Data[corev1.TLSCertKey] != certificate {
		patch := client.MergeFrom(published.DeepCopy())
		published.Data = map[string]string{corev1.TLSCertKey: certificate}
		err = api.Patch(ctx, &published, patch)
	}
	if err != nil {
		return fmt.Errorf("writing the ConfigMap %s/%s, which the chart creates: %w", namespace, CertificateConfigMap, err)
	}
	return nil
}

// Nodes queries the node agents in one namespace.
type Nodes struct {
	cache     client.Reader
	namespace string
	caller    *caller
	// listener is like caller, but waits long enough for News.
	listener *caller
}

// NewNodes returns a Nodes that finds the agents' pods in cache. IndexNodes must have been called on that cache.
func NewNodes(cache client.Reader, namespace string, identity *tls.Config, clock clock.PassiveClock) *Nodes {
	// An agent holds no key that the controller could know it by. It is known by the address of its pod, as the kubelet's
	// probes know a pod.
	anyServer := identity.Clone()
	anyServer.InsecureSkipVerify = true
	return &Nodes{
		cache:     cache,
		namespace: namespace,
		caller:    newCaller("node agent", anyServer, askTimeout, clock),
		listener:  newCaller("node agent", anyServer, NewsWait+askTimeout, clock),
	}
}

// IndexNodes prepares a cache for Nodes.
func IndexNodes(ctx context.Context, indexer client.FieldIndexer) error {
	return kube.Index(ctx, indexer, &corev1.Pod{}, nodeAgentIndex, func(pod *corev1.Pod) []string {
		if pod.Labels[v1alpha1.LabelNodeAgent] == "" {
			return nil
		}
		return []string{pod.Spec.NodeName}
	})
}

// Watch sends each node its Watch, all at once, and returns their reports together. It fails if any agent does not answer.
func (n *Nodes) Watch(ctx context.Context, byNode map[string]Watch) (Reports, error) {
	var calls errgroup.Group
	var mu sync.Mutex
	all := Reports{}
	for node, watch := range byNode {
		calls.Go(func() error {
			var reports Reports
			if err := n.ask(ctx, n.caller, node, WatchPath, watch, &reports); err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(all, reports)
			return nil
		})
	}
	err := calls.Wait()
	return all, err
}

// Doze tells the agent on node what to do with one pod.
func (n *Nodes) Doze(ctx context.Context, node string, doze Doze) (report DozeReport, err error) {
	err = n.ask(ctx, n.caller, node, DozePath, doze, &report)
	return report, err
}

// News waits for the agent on node to have news, for up to NewsWait.
func (n *Nodes) News(ctx context.Context, node string) (news News, err error) {
	err = n.ask(ctx, n.listener, node, NewsPath, struct{}{}, &news)
	return news, err
}

func (n *Nodes) ask(ctx context.Context, through *caller, node, path string, question, answer any) error {
	agent, err := n.agentOn(ctx, node)
	if err != nil {
		return err
	}
	if err := through.post(ctx, agent, path, silencePause, question, answer); err != nil {
		return fmt.Errorf("%w; an administrator can see why with: kubectl logs -n %s %s", err, n.namespace, agent.Name)
	}
	return nil
}

func (n *Nodes) agentOn(ctx context.Context, node string) (*corev1.Pod, error) {
	var list corev1.PodList
	err := n.cache.List(ctx, &list, client.UnsafeDisableDeepCopy, client.InNamespace(n.namespace),
		client.MatchingFields{nodeAgentIndex: node})
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Status.PodIP != "" && pod.DeletionTimestamp == nil && !pods.Finished(&pod)
	})
	if at < 0 {
		return nil, fmt.Errorf("no node agent runs on %s; an administrator can switch it on with: "+
			"dormouse install --set nodeAgent.enabled=true", node)
	}
	return &list.Items[at], nil
}
