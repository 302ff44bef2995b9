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

//go:embed furnishings.yaml
var furnishings string

// furnish gives the cluster what its workers need of it, and tells the link which workers there are.
func (c *cluster) furnish(ctx context.Context, access *rest.Config) error {
	inside, leave, err := devenv.Enter(access)
	if err != nil {
		return devenv.Unanswered("signing in", err)
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var names []string
	for _, worker := range c.workers {
		// A name that is looked up too soon is remembered as missing.
		if worker.Status.Address != "" && worker.DeletionTimestamp == nil {
			names = append(names, worker.Name)
		}
	}
	slices.Sort(names)
	text := []byte(strings.NewReplacer("ADDRESS", link.LocalAddress, "PORT", fmt.Sprint(link.APIPort)).Replace(furnishings))
	wanted := map[string]string{link.WorkersKey: strings.Join(names, " "), "furnishings": fmt.Sprint(crc32.ChecksumIEEE(text))}
	configMaps := inside.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if have, err := configMaps.Get(ctx, link.WorkersConfigMap, metav1.GetOptions{}); err == nil && maps.Equal(have.Data, wanted) {
		return nil
	}
	if err := inside.Apply(ctx, "what workers need", text); err != nil {
		return err
	}
	_, err = configMaps.Apply(
		ctx,
		corev1apply.ConfigMap(link.WorkersConfigMap, metav1.NamespaceSystem).WithData(wanted),
		metav1.ApplyOptions{FieldManager: string(children.FieldOwner), Force: true},
	)
	return devenv.Unanswered("listing the workers", err)
}
