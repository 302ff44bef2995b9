package doctor

import (
	"context"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	// An object is reported if no controller has reconciled it, or if it has been terminating, for this long.
	unseenFor   = time.Minute
	deletingFor = 10 * time.Minute

	maxObjectFindings = 20
)

func (c Cluster) objects(ctx context.Context) (findings []Finding) {
	all, err := crds.All()
	if err != nil {
		return []Finding{unreadable("this program's kinds", err)}
	}
	seen := 0
	now := time.Now()
	var hidden []string
	for _, crd := range all {
		kind := crd.Spec.Names.Kind
		empty, _ := c.Scheme().New(v1alpha1.GroupVersion.WithKind(kind))
		if _, reports := empty.(v1alpha1.Object); !reports {
			continue
		}
		list, _ := c.Scheme().New(v1alpha1.GroupVersion.WithKind(crd.Spec.Names.ListKind))
		if err := c.List(ctx, list.(client.ObjectList), c.Scope); err != nil {
			if found := unreadable(crd.Spec.Names.Plural, err); found.Verdict == Failure {
				return append(findings, found)
			}
			hidden = append(hidden, crd.Spec.Names.Plural)
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			seen++
			if found := diagnose(kind, item.(v1alpha1.Object), now); found.Verdict != OK {
				findings = append(findings, found)
			}
			return nil
		})
	}
	switch {
	case len(findings) > maxObjectFindings:
		findings = append(
			findings[:maxObjectFindings],
			warn(fmt.Sprintf("%d more need attention", len(findings)-maxObjectFindings), "choose a namespace with -n"),
		)
	case len(findings) == 0:
		findings = append(findings, pass(fmt.Sprintf("none of %d is stuck", seen)))
	}
	if len(hidden) > 0 {
		findings = append(findings, Finding{
			Verdict: Skipped,
			Message: "you may not list " + health.Some(hidden),
			Remedy:  "choose your namespace with -n",
		})
	}
	return findings
}

// diagnose checks one object. It returns at worst a warning, because a problem with one object is not a failure of the
// cluster.
func diagnose(kind string, object v1alpha1.Object, now time.Time) Finding {
	name := strings.ToLower(kind) + "/" + object.GetName()
	where := ""
	if namespace := object.GetNamespace(); namespace != "" {
		where = " -n " + namespace
	}
	remedy := "see: kubectl describe " + name + where
	status := object.GetCommonStatus()
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	fleet, isFleet := object.(*v1alpha1.Fleet)
	switch deleted := object.GetDeletionTimestamp(); {
	case deleted != nil && now.Sub(deleted.Time) > deletingFor:
		return warn(
			fmt.Sprintf("%s has waited for %s since %s", name, health.Some(object.GetFinalizers()), deleted.UTC().Format(time.RFC3339)),
			remedy,
		)
	case ready == nil && status.ObservedGeneration <= 0 && now.Sub(object.GetCreationTimestamp().Time) > unseenFor:
		return warn(
			"no controller has looked at "+name,
			"switch its family on in the chart's values, and have its namespace watched; "+remedy,
		)
	case ready != nil && (meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionStalled) || isFleet && ready.Status != "True"):
		return warn(name+": "+ready.Message, remedy)
	case isFleet && fleet.Status.Runtime != nil && fleet.Status.Runtime.Accelerator == "tcg":
		return warn(name+" emulates its guests, which is many times slower", "run dormouse doctor host there")
	}
	return pass(name)
}
