//go:build linux

package kit

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/node/paging"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// CgroupRoot returns the path at which this machine sees the first node's cgroups.
func (c *Cluster) CgroupRoot() (string, error) {
	pid, err := localcluster.NodePID(c.Node(1))
	return fmt.Sprintf("/proc/%d/root/sys/fs/cgroup", pid), err
}

// ResidentMiB returns the memory that the kernel charges to a pod of the first node.
func (c *Cluster) ResidentMiB(pod *corev1.Pod) (float64, error) {
	root, err := c.CgroupRoot()
	if err != nil {
		return 0, err
	}
	cgroup, found := paging.OpenHierarchy(root).Pods()[pod.UID]
	if !found {
		return 0, fmt.Errorf("pod %s has no cgroup", pod.Name)
	}
	resident, err := cgroup.Resident()
	return float64(resident) / (1 << 20), err
}

// FillNode starts a pod called ballast that requests all but roomMiB of the memory that is free on the only node. It uses none.
func (c *Cluster) FillNode(ctx context.Context, namespace string, roomMiB int64) error {
	var nodes corev1.NodeList
	var all corev1.PodList
	if err := errors.Join(c.List(ctx, &nodes), c.List(ctx, &all)); err != nil {
		return err
	}
	free := nodes.Items[0].Status.Allocatable.Memory().Value()
	for i := range all.Items {
		if pod := &all.Items[i]; !pods.Finished(pod) {
			requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
			free -= requests.Memory().Value()
		}
	}
	err := ApplyYAML(ctx, c, namespace, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: ballast},
	  spec: {containers: [{name: idle, image: %s, args: [idle], resources: {requests: {memory: %d}}}]}}`, WorkloadImage, free-roomMiB<<20))
	if err != nil {
		return err
	}
	_, err = c.Kubectl(ctx, "", "wait", "-n", namespace, "pod/ballast", "--for=condition=Ready", "--timeout=90s")
	return err
}
