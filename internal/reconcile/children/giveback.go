package children

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// oldPodsRecheck is how often to check whether the pods of a Deployment that is being given back have terminated.
const oldPodsRecheck = time.Second

// giveBackReconciler restores the borrowed objects of one kind. The owners need no finalizer for this, because it watches the
// borrowed objects themselves.
type giveBackReconciler struct {
	api    Client
	list   client.ObjectList
	owners []client.Object
}

// SetUpGivingBack sets up, for each of kinds, a controller that restores borrowed objects. Each kind must have been
// passed to Index. owners are the kinds that apply such objects with the policy GiveBack.
func SetUpGivingBack(manager ctrl.Manager, api Client, owners []client.Object, kinds []client.ObjectList) error {
	borrowed := predicate.NewPredicateFuncs(func(object client.Object) bool { return IsBorrowed(object) })
	deleted := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		UpdateFunc: func(event.UpdateEvent) bool { return false },
	}

	for _, list := range kinds {
		g := &giveBackReconciler{api: api, list: list, owners: owners}
		controller := ctrl.NewControllerManagedBy(manager).
			Named("give-back-"+strings.ToLower(KindOf(g.empty()))).
			For(g.empty(), builder.WithPredicates(borrowed))
		for _, owner := range owners {
			controller = controller.Watches(owner, handler.EnqueueRequestsFromMapFunc(g.borrowedBy), builder.WithPredicates(deleted))
		}
		if err := controller.Complete(g); err != nil {
			return err
		}
	}
	return nil
}

func (g *giveBackReconciler) empty() client.Object {
	items, _ := meta.GetItemsPtr(g.list)
	return reflect.New(reflect.TypeOf(items).Elem().Elem()).Interface().(client.Object)
}

func (g *giveBackReconciler) borrowedBy(ctx context.Context, owner client.Object) []ctrl.Request {
	return kube.Requests(ctx, g.api, g.list.DeepCopyObject().(client.ObjectList),
		client.InNamespace(owner.GetNamespace()), client.MatchingFields{controllerIndex: string(owner.GetUID())})
}

// Reconcile restores a borrowed object once its owner has released it or has been deleted.
func (g *giveBackReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	object := g.empty()
	if err := g.api.Get(ctx, request.NamespacedName, object); err != nil || !IsBorrowed(object) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if wanted, err := g.stillWanted(ctx, object); wanted || err != nil {
		return ctrl.Result{}, err
	}
	was, err := originalOf(object)
	if err != nil {
		return ctrl.Result{}, err
	}
	if deployment, ok := object.(*appsv1.Deployment); ok {
		stopped, err := g.stopWriters(ctx, deployment, was.(*appsv1.Deployment))
		if err != nil {
			return ctrl.Result{}, err
		}
		if !stopped {
			return ctrl.Result{RequeueAfter: oldPodsRecheck}, nil
		}
	}
	return ctrl.Result{}, g.restore(ctx, object, was)
}

func (g *giveBackReconciler) stillWanted(ctx context.Context, object client.Object) (bool, error) {
	kind, name, _ := strings.Cut(object.GetAnnotations()[v1alpha1.AnnotationOwner], "/")
	at := slices.IndexFunc(g.owners, func(owner client.Object) bool { return KindOf(owner) == kind })
	if at < 0 {
		// The owner's family is disabled, so the owner cannot be read. Assume that it still wants the object.
		return kind != "", nil
	}
	owner := EmptyLike(g.owners[at])
	err := g.api.Get(ctx, client.ObjectKey{Namespace: object.GetNamespace(), Name: name}, owner)
	return err == nil && owner.GetUID() == HolderOf(object), client.IgnoreNotFound(err)
}

func originalOf(object client.Object) (client.Object, error) {
	var record original
	was := EmptyLike(object)
	err := json.Unmarshal([]byte(object.GetAnnotations()[originalAnnotation]), &record)
	if err == nil && record.FormatVersion != originalVersion {
		err = fmt.Errorf("its format version is %d, and this release reads %d", record.FormatVersion, originalVersion)
	}
	if err == nil {
		err = json.Unmarshal(record.Object, was)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the annotation %s of %s: %w", originalAnnotation, describe(object), err)
	}
	return was, nil
}

// stopWriters scales a Deployment to zero if its original has a writable persistent volume, so that the old pods and
// the restored ones never write to it together. It reports whether it is safe to restore the Deployment.
func (g *giveBackReconciler) stopWriters(ctx context.Context, deployment, was *appsv1.Deployment) (stopped bool, err error) {
	if pods.LastingVolume(&was.Spec.Template.Spec) == "" {
		return true, nil
	}
	if *deployment.Spec.Replicas > 0 {
		return false, g.api.Of(deployment).Patch(ctx, deployment, func() { deployment.Spec.Replicas = new(int32(0)) })
	}
	left, err := pods.Of(ctx, g.api, deployment.Namespace, kube.Key("Deployment", deployment.Name))
	return len(left) == 0 && deployment.Status.ObservedGeneration >= deployment.Generation, err
}

func (g *giveBackReconciler) restore(ctx context.Context, object, was client.Object) error {
	// Read from the API server, because the cache drops the managedFields of other managers.
	if err := g.api.Live.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		return client.IgnoreNotFound(err)
	}
	if !IsBorrowed(object) {
		return nil
	}
	if err := keepOthersEdits(was, object); err != nil {
		return err
	}
	set := g.api.Of(object)
	sameObject := object.GetUID() == was.GetUID()
	err := set.Patch(ctx, object, func() {
		object.SetLabels(was.GetLabels())
		object.SetAnnotations(was.GetAnnotations())
		setSpec(object, was)
	})
	if err != nil || !sameObject {
		return client.IgnoreNotFound(err)
	}
	// Restore managedFields too. Otherwise we would still own the fields, and the next apply by Helm or kubectl would
	// conflict.
	err = set.Patch(ctx, object, func() { object.SetManagedFields(was.GetManagedFields()) })
	return client.IgnoreNotFound(err)
}

// setSpec gives object the spec of was, which is of the same kind.
func setSpec(object, was client.Object) {
	if service, ok := was.(*corev1.Service); ok {
		// Keep the current cluster IPs. They are immutable, and differ from the original's after a restore from a
		// backup.
		now := object.(*corev1.Service).Spec
		service.Spec.ClusterIP = now.ClusterIP
		service.Spec.ClusterIPs = now.ClusterIPs
	}
	reflect.ValueOf(object).Elem().FieldByName("Spec").Set(reflect.ValueOf(was).Elem().FieldByName("Spec"))
}
