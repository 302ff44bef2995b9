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

// A cluster's record is a Secret in Dormouse's namespace, where users cannot write. It is named after the cluster, so
// the API server lets only one Devenv use that name. These are its keys.
const (
	// syncedKey is the digest of the rendered template that Omni has. It is empty while the result of a sync is
	// unknown.
	syncedKey = "synced"
	// listedKey lists the IDs of the machines that Omni may have been told to use.
	listedKey     = "listed"
	kubeconfigKey = "kubeconfig"
	renewAtKey    = "renewAt"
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

func (c *cluster) ownsRecord() bool {
	return c.record != nil && c.ownerLabels().AsSelector().Matches(labels.Set(c.record.Labels))
}

// ensureRecord creates the record if there is none, which reserves the cluster's name.
func (c *cluster) ensureRecord(ctx context.Context) error {
	if c.record != nil {
		return nil
	}
	if err := c.recheck(ctx); err != nil {
		return err
	}
	c.record = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Home, Name: c.recordName(), Labels: c.ownerLabels()}}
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
	next.StringData = nil
	c.record = next
	return nil
}
