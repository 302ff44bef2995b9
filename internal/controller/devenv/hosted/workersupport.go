package hosted

import (
	"context"
	_ "embed"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

//go:embed workersupport.yaml
var workerSupport string

// applyWorkerSupport applies the objects that workers need inside the cluster, and publishes the list of workers in a
// ConfigMap for the link.
func (c *cluster) applyWorkerSupport(ctx context.Context, access *rest.Config) error {
	inside, disconnect, err := devenv.Connect(access)
	if err != nil {
		return devenv.ClusterError("signing in", err)
	}
	defer disconnect()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var names []string
	for _, worker := range c.workers {
		// List a worker only once it has an address. An earlier DNS lookup of its name would fail, and the failure
		// would be cached.
		if worker.Status.Address != "" && worker.DeletionTimestamp == nil {
			names = append(names, worker.Name)
		}
	}
	slices.Sort(names)
	text := []byte(strings.NewReplacer("ADDRESS", link.LocalAddress, "PORT", fmt.Sprint(link.APIPort)).Replace(workerSupport))
	wanted := map[string]string{link.WorkersKey: strings.Join(names, " "), "furnishings": fmt.Sprint(crc32.ChecksumIEEE(text))}
	configMaps := inside.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if have, err := configMaps.Get(ctx, link.WorkersConfigMap, metav1.GetOptions{}); err == nil && maps.Equal(have.Data, wanted) {
		return nil
	}
	if err := inside.Apply(ctx, "what workers need", text); err != nil {
		return err
	}
	configMap := corev1apply.ConfigMap(link.WorkersConfigMap, metav1.NamespaceSystem).WithData(wanted)
	_, err = configMaps.Apply(ctx, configMap, metav1.ApplyOptions{FieldManager: string(children.FieldOwner), Force: true})
	return devenv.ClusterError("listing the workers", err)
}
