package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// Bypass tells the controller to turn sleep off everywhere, and waits until no workload needs Dormouse in order to run
// or to be reached. If ctx expires first, it turns sleep on again.
func Bypass(ctx context.Context, api client.Client, namespace string) error {
	if err := setBypass(ctx, api, namespace, true); err != nil {
		return fmt.Errorf("turning sleep off: %w", err)
	}
	var pending error
	err := wait.PollUntilContextCancel(ctx, 500*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		err := dependents(ctx, api)
		if ctx.Err() != nil {
			// Keep the previous result, which says more than a cancelled request does.
			return false, nil
		}
		pending = err
		return pending == nil, nil
	})
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%w; check its status and that the controller runs, and uninstall again", cmp.Or(pending, ctx.Err()))
	undoErr := setBypass(context.WithoutCancel(ctx), api, namespace, false)
	return errors.Join(err, undoErr)
}

func setBypass(ctx context.Context, api client.Client, namespace string, on bool) error {
	value := "null"
	if on {
		value = `"true"`
	}
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: power.SettingsConfigMap}}
	return api.Patch(ctx, settings, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"data":{%q:%s}}`, power.BypassKey, value)))
}

// dependents returns an error that names an object that would break if Dormouse were removed now, or nil if there is
// none.
func dependents(ctx context.Context, api client.Reader) error {
	var routes v1alpha1.WakeRouteList
	if err := api.List(ctx, &routes, client.Limit(1)); err != nil {
		return err
	}
	if len(routes.Items) > 0 {
		route := routes.Items[0]
		return fmt.Errorf("%s %s/%s still goes through the gateway", route.Spec.Target.Kind, route.Namespace, route.Spec.Target.Name)
	}
	var apps v1alpha1.ApplicationList
	if err := api.List(ctx, &apps); err != nil {
		return err
	}
	at := slices.IndexFunc(apps.Items, func(a v1alpha1.Application) bool {
		return slices.Contains(a.Finalizers, workloads.ScaleFinalizer)
	})
	if at >= 0 {
		return fmt.Errorf("the Application %s/%s still has its finalizer", apps.Items[at].Namespace, apps.Items[at].Name)
	}
	// An installation from before this kind existed has no CRD for it.
	var groups v1alpha1.SleepGroupList
	if err := api.List(ctx, &groups); err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	for _, group := range groups.Items {
		if slices.Contains(group.Finalizers, workloads.ScaleFinalizer) {
			return fmt.Errorf("the SleepGroup %s/%s has yet to start all its workloads", group.Namespace, group.Name)
		}
	}
	var clusters v1alpha1.DevenvList
	if err := api.List(ctx, &clusters); err != nil {
		return err
	}
	// A Devenv's machines may be in a cloud, where they would keep costing money if its deletion never finished.
	if at := slices.IndexFunc(clusters.Items, func(d v1alpha1.Devenv) bool {
		return d.DeletionTimestamp != nil && slices.ContainsFunc(d.Finalizers, isOurs)
	}); at >= 0 {
		return fmt.Errorf("the Devenv %s/%s is still being deleted", clusters.Items[at].Namespace, clusters.Items[at].Name)
	}
	return nil
}
