package hosted

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// trackData records the children that cannot be made again. It fails while a restored Devenv waits for one of them.
func (c *cluster) trackData(ctx context.Context) (kept restore.State, err error) {
	authorities, err := children.Find[corev1.Secret](ctx, c.Children, c.authoritiesName())
	if err != nil {
		return kept, err
	}
	if authorities != nil {
		kept.SawData(c.Devenv, "Secret", authorities.Name)
	}
	for i := range c.control {
		claim, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(i))
		if err != nil {
			return kept, err
		}
		if claim != nil {
			kept.SawData(c.Devenv, "PersistentVolumeClaim", claim.Name)
		}
	}
	for i := range c.workers {
		kept.SawData(c.Devenv, "Instance", c.workers[i].Name)
	}
	if problem := kept.AwaitedBeyond(c.Devenv); problem != nil {
		return kept, problem
	}
	return kept, nil
}
