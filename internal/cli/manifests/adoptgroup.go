package manifests

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/controller/sleepgroup"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// adoptGroup creates a SleepGroup, and says what it will and will not put to sleep.
func (a adoption) adoptGroup(ctx context.Context, s *command.Session, c *command.Cluster, chosen []reference) error {
	group, err := a.newGroup(c.Namespace, chosen)
	if err != nil {
		return err
	}
	// A user who may not read namespaces finds out below.
	if err := c.Get(ctx, client.ObjectKey{Name: group.Namespace}, &corev1.Namespace{}); apierrors.IsNotFound(err) {
		return fmt.Errorf("%w; to see which there are, run: kubectl get namespaces", err)
	}
	contents, err := sleepgroup.Read(ctx, c, group.Namespace)
	if err != nil {
		return err
	}
	plan, err := a.planGroup(group, contents)
	if err != nil {
		return err
	}
	if err := a.create(ctx, c, group); err != nil {
		return err
	}

	printsManifest := a.dryRun || *a.output != ""
	report := s.Out
	if printsManifest {
		report = s.Err
	}
	if err := printPlan(report, group, plan); err != nil {
		return err
	}
	if scratch := withScratchData(contents, plan); len(scratch) > 0 {
		again := "add"
		if !a.dryRun {
			again = fmt.Sprintf("run kubectl delete -n %s sleepgroup/%s, and adopt again with", group.Namespace, group.Name)
		}
		fmt.Fprintf(report, "If all of that emptyDir data may go at each sleep, %s --delete-emptydir-data\n", again)
	}
	if lacksNodeAgent(ctx, c) {
		fmt.Fprintln(s.Err, "warning: the node agent is switched off, so the group will sleep only by schedule or command; "+
			"an administrator can run: dormouse install --set nodeAgent.enabled=true")
	}
	if printsManifest {
		return a.output.Print(s.Out, command.Printable(group))
	}
	fmt.Fprintf(s.Out, "%s created in namespace %s: it sleeps after %s unused\n", power.NameOf(group), group.Namespace, a.after)
	return nil
}

func (a adoption) newGroup(namespace string, chosen []reference) (*v1alpha1.SleepGroup, error) {
	if len(a.ports) > 0 {
		return nil, errors.New("--port is for a single workload; a group is woken through the Services that it has")
	}
	first := chosen[0]
	group := &v1alpha1.SleepGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: cmp.Or(a.name, children.Name(first.name))},
	}
	spec := &group.Spec
	spec.Sleep = &v1alpha1.SleepSpec{After: v1alpha1.Duration(a.after), UnusedServices: a.unusedServices}
	if a.suspendCronJobs {
		spec.CronJobs = v1alpha1.CronJobsSuspend
	}

	var err error
	switch {
	case len(chosen) == 1 && first.kind == namespaceKind:
		group.Namespace = first.name
	case len(chosen) == 1 && first.kind == releaseKind:
		spec.Release = first.name
	default:
		spec.Workloads, err = workloadNames(chosen)
	}
	if err != nil {
		return nil, err
	}
	excluded, err := parseReferences(a.exclude)
	if err != nil {
		return nil, errors.New("--exclude takes cronjob/NAME, deployment/NAME or statefulset/NAME; write the kind before each name")
	}
	spec.Exclude, err = workloadNames(excluded)
	return group, err
}

func workloadNames(references []reference) (names []v1alpha1.WorkloadName, err error) {
	for _, one := range references {
		if one.kind == namespaceKind || one.kind == releaseKind {
			return nil, fmt.Errorf("%s/%s is not a workload, and can only be adopted by itself", one.kind, one.name)
		}
		if name := v1alpha1.WorkloadName(kube.Key(one.kind, one.name)); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

// planGroup also fills in the group's deleteEmptyDirData. It refuses a group that would not work as the user means it to.
func (a adoption) planGroup(group *v1alpha1.SleepGroup, contents *sleepgroup.Contents) (*sleepgroup.Plan, error) {
	if slices.ContainsFunc(contents.Groups, func(other v1alpha1.SleepGroup) bool { return other.Name == group.Name }) {
		return nil, existsAlready(group)
	}
	for _, name := range group.Spec.Exclude {
		if !contents.Has(string(name)) {
			return nil, fmt.Errorf("--exclude: there is no %s in namespace %s; correct the name", name, group.Namespace)
		}
	}
	for _, name := range a.unusedServices {
		if !slices.ContainsFunc(contents.Services, func(service corev1.Service) bool { return service.Name == name }) {
			return nil, fmt.Errorf("--unused-service: there is no Service %s in namespace %s; correct the name", name, group.Namespace)
		}
	}
	plan := sleepgroup.NewPlan(group, contents, nil)
	if a.deleteEmptyDirData {
		// Only the workloads that exist now are listed, so that the flag cannot cost the data of one that comes later.
		group.Spec.DeleteEmptyDirData = withScratchData(contents, plan)
		plan = sleepgroup.NewPlan(group, contents, nil)
	}
	if len(plan.Problems) > 0 {
		return nil, plan.Problems[0]
	}
	if group.Spec.Release != "" && len(plan.Members)+len(plan.CronJobs)+len(plan.Exceptions) == 0 {
		return nil, fmt.Errorf("no workload of a release %s runs in namespace %s; to see which there are, run: helm list -n %[2]s",
			group.Spec.Release, group.Namespace)
	}
	return plan, nil
}

// withScratchData names the workloads that plan leaves running, and that have an emptyDir or an ephemeral volume.
func withScratchData(contents *sleepgroup.Contents, plan *sleepgroup.Plan) (names []v1alpha1.WorkloadName) {
	for _, work := range contents.Workloads {
		isLeft := func(exception v1alpha1.GroupException) bool {
			return exception.Object == work.Key() && exception.Reason == v1alpha1.ReasonSleepUnsafe
		}
		if len(pods.ScratchVolumes(&work.Template.Spec)) > 0 && slices.ContainsFunc(plan.Exceptions, isLeft) {
			names = append(names, v1alpha1.WorkloadName(work.Key()))
		}
	}
	return names
}

func printPlan(to io.Writer, group *v1alpha1.SleepGroup, plan *sleepgroup.Plan) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	section := func(heading string, rows [][2]string) {
		if len(rows) > 0 {
			fmt.Fprintln(table, heading)
		}
		for _, row := range rows {
			fmt.Fprintf(table, "  %s\t%s\n", row[0], health.Plain(row[1]))
		}
	}

	var sleeping, waking, running, notWaking [][2]string
	for _, member := range plan.Members {
		sleeping = append(sleeping, [2]string{member.Key(), describeMember(member)})
	}
	for i, service := range sleepgroup.Services(group.Namespace, plan) {
		waking = append(waking, [2]string{service.Address, "leads to " + plan.Ports[i].Intercepts.Pods.Workload()})
	}
	for _, cronJob := range plan.CronJobs {
		waking = append(waking, [2]string{cronJob.Key(), "each run"})
	}
	for _, name := range group.Spec.Exclude {
		running = append(running, [2]string{string(name), "is excluded"})
	}
	for _, exception := range plan.Exceptions {
		if exception.Reason == v1alpha1.ReasonHeadlessService {
			notWaking = append(notWaking, [2]string{exception.Object, exception.Message})
		} else {
			running = append(running, [2]string{exception.Object, exception.Message})
		}
	}
	section("Will sleep, and lose what is not on a volume:", sleeping)
	section("Will not sleep:", running)
	section("Will wake it:", waking)
	section("Will not wake it:", notWaking)
	if why := plan.WhyStayAwake(group); why != nil {
		fmt.Fprintln(table, "For now, the group", why.Message)
	}
	return table.Flush()
}

func describeMember(member *sleepgroup.Member) string {
	if member.Kind == v1alpha1.WorkloadCronJob {
		return "is suspended meanwhile"
	}
	var earlier []string
	for _, other := range member.StartsAfter {
		earlier = append(earlier, other.Object.GetName())
	}
	when := "starts at once"
	if len(earlier) > 0 {
		when = "starts after " + strings.Join(earlier, ", ")
	}
	return health.Count(member.AwakeReplicas(), "pod") + ", " + when
}

// lacksNodeAgent reports false if the user may not find out.
func lacksNodeAgent(ctx context.Context, c *command.Cluster) bool {
	controller := command.FindController(ctx, c)
	if controller == nil {
		return false
	}
	var agents corev1.PodList
	err := c.List(ctx, &agents, client.InNamespace(controller.Namespace), client.HasLabels{v1alpha1.LabelNodeAgent}, client.Limit(1))
	return err == nil && len(agents.Items) == 0
}
