package environment

import (
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// templateIndex finds Environments by their template's name.
const templateIndex = "template"

// SetUp starts the controllers of Environments and templates. watched are the kinds of members that the controller may watch.
func (r *Reconciler) SetUp(ctx context.Context, manager ctrl.Manager, watched []client.Object) error {
	indexer := manager.GetFieldIndexer()
	if err := errors.Join(power.IndexMembers(ctx, indexer), kube.Index(ctx, indexer, &v1alpha1.Environment{}, templateIndex, func(env *v1alpha1.Environment) []string {
		return []string{string(env.Spec.Template)}
	})); err != nil {
		return err
	}
	users := kube.EnqueueIndexed(r.Client, &v1alpha1.EnvironmentList{}, templateIndex)
	environments := r.Controller(manager, &v1alpha1.Environment{}, &v1alpha1.EnvironmentList{}).
		Watches(&v1alpha1.EnvironmentTemplate{}, users, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	r.manager, r.watched = manager, map[schema.GroupVersionKind]client.Object{}
	for _, empty := range watched {
		kind, err := r.Client.GroupVersionKindFor(empty)
		if err != nil {
			return err
		}
		r.watched[kind], environments = empty, environments.Watches(empty, children.EnqueueOwner("Environment"))
	}
	return errors.Join(
		environments.Complete(health.Reconciler(r.Client, r)),
		ctrl.NewControllerManagedBy(manager).For(&v1alpha1.EnvironmentTemplate{}).Complete(health.Reconciler(r.Client, templateReconciler{r.Governor})),
	)
}

// templateReconciler reports a template's mistakes before anyone uses it.
type templateReconciler struct{ *power.Governor }

func (r templateReconciler) Reconcile(ctx context.Context, template *v1alpha1.EnvironmentTemplate) (ctrl.Result, error) {
	stored := template.DeepCopy()
	var faults []string
	var problem *health.Problem
	for _, fault := range CheckTemplate(template) {
		faults = append(faults, fault.Message)
		problem = health.Stalled(fault.Reason, "%s", strings.Join(faults, "; "))
	}
	power.Conditions(template).SetReady(problem, v1alpha1.ReasonTemplateValid, health.Count(len(template.Spec.Members), "member"))
	var report health.Report
	report.Add(r.Publish(ctx, stored, template))
	return report.Result(0)
}
