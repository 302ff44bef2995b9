package objects

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// describeSavings summarises what sleep and dozing have saved for targets. It returns "" if none of them has ever done either.
func describeSavings(targets []v1alpha1.Sleepable, now time.Time) string {
	var total v1alpha1.Savings
	freed := corev1.ResourceList{}
	inState := map[v1alpha1.State]int{}
	for _, target := range targets {
		status := target.GetPowerStatus()
		saved := power.Saved(status, now)
		total.Seconds += saved.Seconds
		total.DozingSeconds += saved.DozingSeconds
		total.CPUMilliSeconds += saved.CPUMilliSeconds
		total.MemoryMiBSeconds += saved.MemoryMiBSeconds
		inState[status.State]++
		pods.AddRequests(freed, status.Freed)
	}
	asleep := inState[v1alpha1.StateAsleep]
	dozing := inState[v1alpha1.StateDozing]
	if asleep+dozing == 0 && total == (v1alpha1.Savings{}) {
		return ""
	}
	text := fmt.Sprintf("%d of %d asleep", asleep, len(targets))
	if dozing > 0 {
		text += fmt.Sprintf(" and %d dozing", dozing)
	}
	return text + describeFreed(freed) + ". Slept " + describeTotal(total) + "."
}

func describeFreed(freed corev1.ResourceList) string {
	if freed.Cpu().IsZero() && freed.Memory().IsZero() {
		return ""
	}
	return fmt.Sprintf(", freeing %s CPU and %s of memory", freed.Cpu(), freed.Memory())
}

// describeTotal completes "Slept".
func describeTotal(total v1alpha1.Savings) string {
	text := duration.HumanDuration(time.Duration(total.Seconds) * time.Second)
	if total.DozingSeconds > 0 {
		text += " and dozed " + duration.HumanDuration(time.Duration(total.DozingSeconds)*time.Second)
	}
	text += " in all"
	if total.CPUMilliSeconds+total.MemoryMiBSeconds > 0 {
		text += fmt.Sprintf(", saving %.1f CPU-hours and %.1f GiB-hours",
			float64(total.CPUMilliSeconds)/1000/3600, float64(total.MemoryMiBSeconds)/1024/3600)
	}
	return text
}

// DescribeDoze says what an object's dozing pods hold and free. It returns "" if none dozes.
func DescribeDoze(status *v1alpha1.PowerStatus) string {
	doze := status.Doze
	if doze == nil || doze.Pods == 0 {
		return ""
	}
	text := fmt.Sprintf("%s, holding %d of %d MiB", health.Count(int(doze.Pods), "pod"), doze.ResidentMemoryMiB, doze.AwakeMemoryMiB)
	if status.State == v1alpha1.StateDozing {
		text += describeFreed(status.Freed)
	}
	return text
}
