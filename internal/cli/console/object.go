package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

const shownEvents = 200

// object reads the object that a request's path names.
func (c *caller) object(request *http.Request) (v1alpha1.Object, error) {
	k, known := kindNamed(request.PathValue("kind"))
	if !known {
		return nil, httpError{http.StatusNotFound, fmt.Sprintf("the console shows no kind called %q", request.PathValue("kind"))}
	}
	object := k.empty.DeepCopyObject().(v1alpha1.Object)
	return object, c.Cluster.Get(request.Context(), keyOf(request), object)
}

// objectAs fetches the object that the request names, and fails with 400 unless it is a T. lack completes the error
// message, as in "has no screen".
func objectAs[T v1alpha1.Object](c *caller, request *http.Request, lack string) (T, error) {
	object, err := c.object(request)
	typed, ok := object.(T)
	if err == nil && !ok {
		err = httpError{http.StatusBadRequest, fmt.Sprintf("the kind %s %s", request.PathValue("kind"), lack)}
	}
	return typed, err
}

// detail is the content of one object's page. If the user may not read a part, such as the Events, that part gets a
// failure and the rest is still filled in.
type detail struct {
	Row row `json:"row"`
	// Can lists the actions that the caller may take.
	Can []string `json:"can"`
	// Facts are further labels and values, which only some kinds have.
	Facts      [][2]string        `json:"facts,omitempty"`
	YAML       string             `json:"yaml"`
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Overrides  []listedOverride   `json:"holds,omitempty"`

	Events        []event  `json:"events,omitempty"`
	EventsFailure *failure `json:"eventsFailure,omitempty"`

	Runs        []taskRun `json:"runs,omitempty"`
	RunsFailure *failure  `json:"runsFailure,omitempty"`

	Snapshots        []listedSnapshot `json:"snapshots,omitempty"`
	SnapshotsFailure *failure         `json:"snapshotsFailure,omitempty"`

	// Machines are those on a Fleet.
	Machines []row `json:"machines,omitempty"`

	Members []v1alpha1.MemberStatus `json:"members,omitempty"`

	Workloads  []v1alpha1.GroupMember    `json:"workloads,omitempty"`
	Exceptions []v1alpha1.GroupException `json:"exceptions,omitempty"`
}

type listedOverride struct {
	v1alpha1.Override
	// List is the name of the status field that contains the override.
	List string `json:"list"`
}

type event struct {
	At      int64  `json:"at"`
	Warning bool   `json:"warning,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func (c *caller) detail(request *http.Request) (*detail, error) {
	object, err := c.object(request)
	if err != nil {
		return nil, err
	}
	ctx := request.Context()
	page := &detail{
		Row:        rowOf(object),
		Can:        c.allowed(ctx, object),
		Facts:      factsOf(object),
		Conditions: object.GetCommonStatus().Conditions,
	}
	if env, ok := object.(*v1alpha1.Environment); ok {
		page.Members = env.Status.Members
	}
	if group, ok := object.(*v1alpha1.SleepGroup); ok {
		page.Workloads = group.Status.Members
		page.Exceptions = group.Status.Exceptions
	}
	if sleepable, ok := object.(v1alpha1.Sleepable); ok {
		page.Overrides = overridesOf(sleepable.GetPowerStatus(), time.Now())
	}
	if fleet, ok := object.(*v1alpha1.Fleet); ok {
		page.Machines = c.machinesOn(ctx, fleet)
	}
	page.Events, err = c.events(ctx, object)
	page.EventsFailure = failureOf(err)
	page.Runs, err = c.taskRuns(ctx, object)
	page.RunsFailure = failureOf(err)
	page.Snapshots, err = c.snapshotsOf(ctx, object)
	page.SnapshotsFailure = failureOf(err)
	page.YAML, err = manifestOf(object)
	return page, err
}

func manifestOf(object v1alpha1.Object) (string, error) {
	object.GetObjectKind().SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(children.KindOf(object)))
	object.SetManagedFields(nil)
	text, err := yaml.Marshal(object)
	return string(text), err
}

func overridesOf(status *v1alpha1.PowerStatus, now time.Time) (overrides []listedOverride) {
	add := func(list string, entries []v1alpha1.Override) {
		for _, override := range power.Unexpired(entries, now) {
			overrides = append(overrides, listedOverride{override, list})
		}
	}
	add("woken", status.Woken)
	add("suspended", status.Suspended)
	add("keepAwake", status.KeepAwake)
	return overrides
}

// events returns the latest Events about object, newest first.
func (c *caller) events(ctx context.Context, object v1alpha1.Object) (events []event, _ error) {
	found, err := c.Cluster.Events(ctx, object)
	for _, e := range slices.Backward(found[max(0, len(found)-shownEvents):]) {
		events = append(events, event{
			At:      millis(&e.CreationTimestamp),
			Warning: e.Type == corev1.EventTypeWarning,
			Reason:  e.Reason,
			Message: e.Message,
		})
	}
	return events, err
}

type deletion struct {
	// UID keeps a page that is out of date from deleting a newer object of the same name.
	UID types.UID `json:"uid"`
}

func (c *caller) delete(request *http.Request, body deletion) (none struct{}, _ error) {
	object, err := c.object(request)
	if err != nil {
		return none, err
	}
	if object.GetUID() != body.UID {
		return none, httpError{http.StatusConflict, "this name now belongs to a newer object; nothing was deleted"}
	}
	return none, c.Cluster.Delete(request.Context(), object, client.Preconditions{UID: &body.UID})
}

func (c *caller) downloadKubeconfig(request *http.Request) ([]byte, error) {
	env, err := objectAs[*v1alpha1.Devenv](c, request, "has no kubeconfig")
	if err != nil {
		return nil, err
	}
	if c.kubeconfig == nil {
		return nil, httpError{http.StatusNotImplemented, "the shared console has no kubeconfigs; run: dormouse devenv kubeconfig " + env.Name}
	}
	if env.Status.KubeconfigRef == nil {
		return nil, httpError{http.StatusConflict, "it has a kubeconfig once it has first started; " + power.Summary(env)}
	}
	return c.kubeconfig(request.Context(), env)
}
