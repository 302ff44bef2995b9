package omni

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/health"
)

// A cluster's record is a Secret in Dormouse's namespace, where its users cannot write. It is named after
// the cluster, so the API server lets only one Devenv have that name. These are its keys.
const (
	// syncedKey is the digest of the rendering that Omni has, and is empty while that is in doubt.
	syncedKey = "synced"
	// listedKey has the ids of the machines that Omni may have been told to use.
	listedKey                 = "listed"
	kubeconfigKey, renewAtKey = "kubeconfig", "renewAt"
)

func (c *cluster) recordName() string { return "omni-cluster-" + c.ClusterName() }

func (c *cluster) readRecord(ctx context.Context) error {
	var record corev1.Secret
	err := c.Client.Get(ctx, client.ObjectKey{Namespace: c.Home, Name: c.recordName()}, &record)
	if err == nil {
		c.record = &record
	}
	return health.Unobserved("its record", client.IgnoreNotFound(err))
}

func (c *cluster) holdsRecord() bool {
	return c.record != nil && c.marks().AsSelector().Matches(labels.Set(c.record.Labels))
}

func (c *cluster) holdRecord(ctx context.Context) error {
	if c.record != nil {
		return nil
	}
	if err := c.confirm(ctx); err != nil {
		return err
	}
	c.record = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Home, Name: c.recordName(), Labels: c.marks()}}
	if err := c.Client.Create(ctx, c.record); err != nil {
		return fmt.Errorf("reserving its name: %w", err)
	}
	return nil
}

func (c *cluster) recorded(key string) string { return string(c.record.Data[key]) }

func (c *cluster) store(ctx context.Context, values map[string]string) error {
	next := c.record.DeepCopy()
	next.StringData = values
	if err := c.Client.Patch(ctx, next, client.MergeFromWithOptions(c.record, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("writing its record: %w", err)
	}
	next.StringData, c.record = nil, next
	return nil
}
