package environment

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	batchv1 "k8s.io/api/batch/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// templateIndex finds Environments by their template's name.
const templateIndex = "template"

// SetUp adds the controllers of Environments and EnvironmentTemplates to manager. watched lists the member kinds that
// the controller may watch.
func (r *Reconciler) SetUp(ctx context.Context, manager ctrl.Manager, watched []kinds.Kind) error {
	indexer := manager.GetFieldIndexer()
	if err := indexMembers(ctx, indexer); err != nil {
		return err
	}
	templateOf := func(env *v1alpha1.Environment) []string { return []string{string(env.Spec.Template)} }
	if err := kube.Index(ctx, indexer, &v1alpha1.Environment{}, templateIndex, templateOf); err != nil {
		return err
	}

	r.manager = manager
	r.watched = map[schema.GroupVersionKind]client.Object{batchv1.SchemeGroupVersion.WithKind("Job"): &batchv1.Job{}}
	for _, kind := range watched {
		r.watched[v1alpha1.GroupVersion.WithKind(kind.Name())] = kind.Object
	}
	users := kube.EnqueueIndexed(r.Client, &v1alpha1.EnvironmentList{}, templateIndex)
	environments := r.Controller(manager, &v1alpha1.Environment{}).
		Watches(&v1alpha1.EnvironmentTemplate{}, users, builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	for _, member := range r.watched {
		environments = environments.Watches(member, children.EnqueueOwner("Environment"))
	}
	if err := environments.Complete(driver.New(r.Driver, r.kind())); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(manager).
		For(&v1alpha1.EnvironmentTemplate{}).
		Complete(driver.New(r.Driver, driver.Kind[*v1alpha1.EnvironmentTemplate]{Reconcile: reconcileTemplate}))
}

// reconcileTemplate validates a template, so that all its problems are reported before anyone uses it.
func reconcileTemplate(_ context.Context, p *driver.Pass[*v1alpha1.EnvironmentTemplate]) error {
	problems := CheckTemplate(p.Object)
	if len(problems) == 0 {
		p.SetReady(v1alpha1.ReasonTemplateValid, health.Count(len(p.Object.Spec.Members), "member"))
		return nil
	}
	var messages []string
	for _, problem := range problems {
		messages = append(messages, problem.Message)
	}
	return health.Stalled(problems[len(problems)-1].Reason, "%s", strings.Join(messages, "; "))
}
