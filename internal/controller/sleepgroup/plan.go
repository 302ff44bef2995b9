package sleepgroup

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/intercept"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

const instanceLabel = "app.kubernetes.io/instance"

// Plan says what a group puts to sleep, and what it does not.
type Plan struct {
	// Members are in the order in which they start.
	Members []*Member
	// CronJobs are those whose runs wake the group.
	CronJobs []*workloads.Workload
	// Ports are those at which connections wake it.
	Ports []v1alpha1.RoutePort
	// Exceptions lists what it selects but leaves running, and the Services that cannot wake it.
	Exceptions []v1alpha1.GroupException
	// OnlyDoze are the pods that it leaves running, unless something else puts them to sleep.
	OnlyDoze []corev1.Pod
	// Problems are mistakes that a person must correct. The group does what it can in spite of them.
	Problems []*health.Problem

	// strays are workloads that the group has put to sleep, and that are no longer its members.
	strays []*workloads.Workload
}

// Member is a workload that sleeps and wakes with its group.
type Member struct {
	intercept.Backend
	// Services are those that lead to it.
	Services []*corev1.Service
	// StartsAfter must be ready before it starts, and stop after it.
	StartsAfter []*Member
}

// NewPlan decides what group puts to sleep. It is a pure function. earlier are the ports that its route has had so far.
func NewPlan(group *v1alpha1.SleepGroup, contents *Contents, earlier []v1alpha1.RoutePort) *Plan {
	plan := &Plan{}
	sleep := group.GetPowerSpec().Sleep
	services := intercept.InUse(contents.Services, sleep)
	podsOf := map[string][]corev1.Pod{}
	for _, pod := range contents.Pods {
		if !pods.Finished(&pod) {
			podsOf[pods.WorkloadKey(&pod)] = append(podsOf[pods.WorkloadKey(&pod)], pod)
		}
	}

	for _, work := range contents.Workloads {
		// A workload that its owner keeps at zero stays there.
		if !selects(group, work) || work.AwakeReplicas() == 0 || work.Object.GetDeletionTimestamp() != nil {
			continue
		}
		member := &Member{Backend: intercept.Backend{Workload: work, Pods: podsOf[work.Key()]}}
		for i := range services {
			if intercept.Selects(&services[i], member.Backend, earlier) {
				member.Services = append(member.Services, &services[i])
			}
		}
		if work.Kind == v1alpha1.WorkloadCronJob && !stopsWith(group, work) {
			plan.CronJobs = append(plan.CronJobs, work)
		} else if obstacle := obstacleOf(member, group, contents); obstacle != nil {
			plan.except(work.Key(), obstacle)
			if rivalFor(work, group, contents) == nil {
				plan.OnlyDoze = append(plan.OnlyDoze, member.Pods...)
			}
		} else {
			plan.Members = append(plan.Members, member)
		}
	}
	plan.Ports = intercept.Ports(services, backendsOf(plan.Members), nil, earlier)
	plan.enforceLimits()
	plan.order()

	for _, work := range contents.Workloads {
		isMember := slices.ContainsFunc(plan.Members, func(member *Member) bool { return member.Workload == work })
		if record := work.Record(); record != nil && record.Group == group.Name && !isMember {
			plan.strays = append(plan.strays, work)
		}
	}
	plan.exceptMissing(group, contents)
	plan.exceptOtherPods(group, contents)
	plan.exceptHeadlessServices()
	return plan
}

// stopsWith reports whether a CronJob is suspended and resumed with the group. In a suspended group every one is, as its runs
// could only fail.
func stopsWith(group *v1alpha1.SleepGroup, cronJob *workloads.Workload) bool {
	record := cronJob.Record()
	return group.Spec.CronJobs == v1alpha1.CronJobsSuspend || isSuspended(group) || record != nil && record.Group == group.Name
}

func isSuspended(group *v1alpha1.SleepGroup) bool {
	return group.Status.State == v1alpha1.StateStopping || group.Status.State == v1alpha1.StateStopped
}

func backendsOf(members []*Member) (backends []intercept.Backend) {
	for _, member := range members {
		backends = append(backends, member.Backend)
	}
	return backends
}

func (p *Plan) except(object string, why *health.Problem) {
	if slices.ContainsFunc(p.Exceptions, func(known v1alpha1.GroupException) bool { return known.Object == object }) {
		return
	}
	p.Exceptions = append(p.Exceptions, v1alpha1.GroupException{Object: object, Reason: why.Reason, Message: why.Message})
	if why.Reason == v1alpha1.ReasonWorkloadTaken || why.Reason == v1alpha1.ReasonWorkloadNotFound {
		p.Problems = append(p.Problems, health.Stalled(why.Reason, "%s %s", object, why.Message))
	}
}

func selects(group *v1alpha1.SleepGroup, work *workloads.Workload) bool {
	return selectsObject(group, work.Key(), work.Object)
}

// selectsObject is also for Jobs and pods. key is the object's "Kind/name", or that of its workload.
func selectsObject(group *v1alpha1.SleepGroup, key string, object metav1.Object) bool {
	spec := &group.Spec
	switch {
	case slices.Contains(spec.Exclude, v1alpha1.WorkloadName(key)) || object.GetAnnotations()[v1alpha1.AnnotationExclude] == "true":
		return false
	case spec.Selector != nil:
		selector, err := metav1.LabelSelectorAsSelector(spec.Selector)
		return err == nil && selector.Matches(labels.Set(object.GetLabels()))
	case spec.Release != "":
		// Helm annotates neither its hooks, nor what a tool has rendered and then applied by itself.
		return spec.Release == cmp.Or(object.GetAnnotations()[pods.AnnotationHelmRelease], object.GetLabels()[instanceLabel])
	case len(spec.Workloads) > 0:
		return slices.Contains(spec.Workloads, v1alpha1.WorkloadName(key))
	}
	return true
}

// obstacleOf returns why a workload that group selects must be left running, or nil.
func obstacleOf(member *Member, group *v1alpha1.SleepGroup, contents *Contents) *health.Problem {
	// Not every operator marks its owner reference as the controller's.
	if owners := member.Object.GetOwnerReferences(); len(owners) > 0 {
		return health.Waiting(v1alpha1.ReasonNotScalable, "belongs to %s, whose operator would scale it back up; stop it through that",
			kube.Key(owners[0].Kind, owners[0].Name))
	}
	if obstacle := rivalFor(member.Workload, group, contents); obstacle != nil || member.Kind == v1alpha1.WorkloadCronJob {
		return obstacle
	}
	scratchMayGo := slices.Contains(group.Spec.DeleteEmptyDirData, v1alpha1.WorkloadName(member.Key()))
	if loss := member.LossOnStop(scratchMayGo, "add "+member.Key()+" to spec.deleteEmptyDirData"); loss != "" {
		return health.Waiting(v1alpha1.ReasonSleepUnsafe, "keeps running, because %s", loss)
	}
	for _, service := range member.Services {
		if obstacle := intercept.Obstacle(service, group.GetPowerSpec().Sleep); obstacle != nil {
			return health.Waiting(obstacle.Reason, "keeps running, because %s", obstacle.Message)
		}
	}
	return nil
}

// rivalFor returns a problem if something else scales work. An Application that names it comes first, then a group that has
// put it to sleep, and then the oldest group.
func rivalFor(work *workloads.Workload, group *v1alpha1.SleepGroup, contents *Contents) *health.Problem {
	for _, app := range contents.Applications {
		if ref := app.Spec.WorkloadRef; ref != nil && kube.Key(string(ref.Kind), ref.Name) == work.Key() {
			return health.Waiting(v1alpha1.ReasonNotScalable, "sleeps by itself, as Application/%s; delete that to have it join", app.Name)
		}
	}
	owner := group
	for i := range contents.Groups {
		other := &contents.Groups[i]
		if other.Name != group.Name && other.DeletionTimestamp == nil && selects(other, work) && isOlder(other, owner) {
			owner = other
		}
	}
	name := owner.Name
	if record := work.Record(); record != nil {
		name = record.Group
	}
	if name == group.Name {
		return nil
	}
	return health.Stalled(v1alpha1.ReasonWorkloadTaken, "is already in SleepGroup/%s; add it to spec.exclude of one of the two", name)
}

func isOlder(a, b *v1alpha1.SleepGroup) bool {
	// A group that is only being planned has no creation time yet.
	return b.CreationTimestamp.IsZero() || cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name)) < 0
}

// enforceLimits leaves a group that is too large with no members, since a part of an application cannot sleep by itself.
func (p *Plan) enforceLimits() {
	if len(p.Members) <= v1alpha1.MaxGroupWorkloads && len(p.Ports) <= v1alpha1.MaxRoutePorts {
		return
	}
	p.Problems = append(p.Problems, health.Stalled(v1alpha1.ReasonTooManyWorkloads,
		"it selects %s with %s, and a group may have %d with %d, so all keep running; split it into groups with selectors",
		health.Count(len(p.Members), "workload"), health.Count(len(p.Ports), "port"), v1alpha1.MaxGroupWorkloads, v1alpha1.MaxRoutePorts))
	p.Members = nil
	p.Ports = nil
}

func (p *Plan) exceptMissing(group *v1alpha1.SleepGroup, contents *Contents) {
	for _, name := range group.Spec.Workloads {
		if !contents.Has(string(name)) {
			p.except(string(name), health.Stalled(v1alpha1.ReasonWorkloadNotFound,
				"does not exist; create it, or remove it from spec.workloads"))
		}
	}
}

// Has reports whether there is a workload with this "Kind/name".
func (c *Contents) Has(key string) bool {
	return slices.ContainsFunc(c.Workloads, func(work *workloads.Workload) bool { return work.Key() == key })
}

// exceptOtherPods lists the pods that no Deployment, StatefulSet or Job runs.
func (p *Plan) exceptOtherPods(group *v1alpha1.SleepGroup, contents *Contents) {
	var found Plan
	for i := range contents.Pods {
		pod := &contents.Pods[i]
		key := cmp.Or(pods.WorkloadKey(pod), kube.Key("Pod", pod.Name))
		kind, _, _ := strings.Cut(key, "/")
		if pods.Finished(pod) || pod.DeletionTimestamp != nil || !selectsObject(group, key, pod) {
			continue
		}
		why := "keeps running, because only its own controller can stop its pods"
		switch kind {
		case "Deployment", "Job":
			continue
		case "StatefulSet":
			if contents.Has(key) {
				continue
			}
		case "DaemonSet":
			why = "keeps running, because a DaemonSet has no scale"
		case "Pod":
			why = "keeps running, because nothing would create it again; run it in a Deployment to have it sleep"
		}
		found.except(key, health.Waiting(v1alpha1.ReasonNotScalable, "%s", why))
		isOlderRival := func(other v1alpha1.SleepGroup) bool {
			return other.Name != group.Name && other.DeletionTimestamp == nil && selectsObject(&other, key, pod) && isOlder(&other, group)
		}
		// A pod that is meant to end, such as a step of a pipeline, is at work whether or not anybody connects to it.
		if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && !slices.ContainsFunc(contents.Groups, isOlderRival) {
			p.OnlyDoze = append(p.OnlyDoze, *pod)
		}
	}
	slices.SortFunc(found.Exceptions, func(a, b v1alpha1.GroupException) int { return cmp.Compare(a.Object, b.Object) })
	p.Exceptions = append(p.Exceptions, found.Exceptions...)
}

func (p *Plan) exceptHeadlessServices() {
	for _, member := range p.Members {
		for _, service := range member.Services {
			if !intercept.IsHeadless(service) {
				continue
			}
			what := "is headless"
			if len(service.Spec.Ports) == 0 {
				what = "is headless and has no ports"
			}
			p.except(kube.Key("Service", service.Name), health.Waiting(v1alpha1.ReasonHeadlessService,
				"%s, so it serves the group's own pods, but cannot wake it; give any other client a Service with a cluster IP", what))
		}
	}
}

// WhyStayAwake returns why group must not sleep when it is idle, even with a node agent, or nil.
func (p *Plan) WhyStayAwake(group *v1alpha1.SleepGroup) *health.Problem {
	for _, member := range p.Members {
		if why := power.Unobservable(&member.Template.Spec); why != "" && member.Kind != v1alpha1.WorkloadCronJob {
			return health.Waiting(v1alpha1.ReasonUnobserved,
				"does not sleep when idle, because %s %s, where its use cannot be seen; add it to spec.exclude, or use sleep.awakeDuring",
				member.Key(), why)
		}
	}
	switch {
	case len(p.Members) == 0:
		return health.Waiting(v1alpha1.ReasonNothingWakesIt, "has no workload that can sleep; any that is created later joins it")
	case len(p.Ports) == 0 && len(p.CronJobs) == 0 && len(group.GetPowerSpec().Sleep.AwakeDuring) == 0:
		return health.Waiting(v1alpha1.ReasonNothingWakesIt,
			"stays awake, since no Service with a cluster IP leads to it and so nothing would wake it; add one, or use sleep.awakeDuring")
	}
	return nil
}

// Check returns the mistakes in group that its schema cannot catch. It needs no cluster.
func Check(group *v1alpha1.SleepGroup) []*health.Problem {
	problems := []*health.Problem{power.Check(&group.Spec.PowerSpec)}
	if _, err := metav1.LabelSelectorAsSelector(group.Spec.Selector); err != nil {
		problems = append(problems, health.Stalled(v1alpha1.ReasonInvalidSelector,
			"spec.selector: %v; it selects nothing until that is corrected", err))
	}
	return health.Found(problems...)
}
