package power

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

var (
	wakes = prometheus.NewCounterVec(
		prometheus.CounterOpts{Name: "dormouse_wakes_total", Help: "Wakes, by kind and cause."},
		[]string{"kind", "cause"},
	)

	labelNames  = []string{"kind", "namespace"}
	targetsDesc = prometheus.NewDesc("dormouse_targets", "Objects in each state.", append(labelNames, "state"), nil)
	asleepDesc  = prometheus.NewDesc("dormouse_asleep_seconds", "Time that the existing objects have spent asleep.", labelNames, nil)
	dozingDesc  = prometheus.NewDesc("dormouse_dozing_seconds", "Time that the existing objects have spent dozing.", labelNames, nil)
	cpuDesc     = prometheus.NewDesc("dormouse_freed_cpu_cores", "CPU requests that sleep and dozing free now.", labelNames, nil)
	memoryDesc  = prometheus.NewDesc("dormouse_freed_memory_bytes", "Memory requests that sleep and dozing free now.", labelNames, nil)
)

// Collector exports metrics about all objects that can sleep. It computes them from status, so they survive a restart.
type Collector struct {
	Cache client.Reader
	// Lists has an empty list of each kind that is reconciled.
	Lists []client.ObjectList
	// Leading is closed once this replica is the leader. Only the leader reports, so that a sum over replicas counts
	// nothing twice.
	Leading <-chan struct{}
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descriptions chan<- *prometheus.Desc) {
	wakes.Describe(descriptions)
	for _, description := range []*prometheus.Desc{targetsDesc, asleepDesc, dozingDesc, cpuDesc, memoryDesc} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	wakes.Collect(metrics)
	select {
	case <-c.Leading:
	default:
		return
	}
	type series struct {
		description            *prometheus.Desc
		kind, namespace, state string
	}
	sums := map[series]float64{}
	now := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, empty := range c.Lists {
		list := empty.DeepCopyObject().(client.ObjectList)
		if err := c.Cache.List(ctx, list, kube.Unsynced, client.UnsafeDisableDeepCopy); err != nil {
			metrics <- prometheus.NewInvalidMetric(targetsDesc, err)
			return
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			target := item.(v1alpha1.Sleepable)
			kind := children.KindOf(target)
			namespace := target.GetNamespace()
			status := target.GetPowerStatus()
			if status.State != "" {
				sums[series{targetsDesc, kind, namespace, string(status.State)}]++
			}
			saved := Saved(status, now)
			sums[series{asleepDesc, kind, namespace, ""}] += float64(saved.Seconds)
			sums[series{dozingDesc, kind, namespace, ""}] += float64(saved.DozingSeconds)
			sums[series{cpuDesc, kind, namespace, ""}] += status.Freed.Cpu().AsApproximateFloat64()
			sums[series{memoryDesc, kind, namespace, ""}] += status.Freed.Memory().AsApproximateFloat64()
			return nil
		})
	}
	for key, sum := range sums {
		values := []string{key.kind, key.namespace}
		if key.state != "" {
			values = append(values, key.state)
		}
		metrics <- prometheus.MustNewConstMetric(key.description, prometheus.GaugeValue, sum, values...)
	}
}
