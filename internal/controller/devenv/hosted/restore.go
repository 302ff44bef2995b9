package hosted

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// trackData records the children whose data cannot be recreated. It returns a problem while a restored Devenv is
// waiting for one of them to be restored too.
func (c *cluster) trackData(ctx context.Context) (state restore.State, err error) {
	authorities, err := children.Find[corev1.Secret](ctx, c.Children, c.authoritiesName())
	if err != nil {
		return state, err
	}
	if authorities != nil {
		state.SawData(c.Devenv, "Secret", authorities.Name)
	}
	for i := range c.control {
		pvc, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(i))
		if err != nil {
			return state, err
		}
		if pvc != nil {
			state.SawData(c.Devenv, "PersistentVolumeClaim", pvc.Name)
		}
	}
	for i := range c.workers {
		state.SawData(c.Devenv, "Instance", c.workers[i].Name)
	}
	if problem := state.AwaitedBeyond(c.Devenv); problem != nil {
		return state, problem
	}
	return state, nil
}
