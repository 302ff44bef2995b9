//go:build linux

package gateway

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are the replica's Prometheus metrics. None has a label for the target, because a cluster may have ten
// thousand targets.
type metrics struct {
	registry  *prometheus.Registry
	accepted  prometheus.Counter
	held      prometheus.Counter
	answered  prometheus.Counter
	refused   map[refusal]prometheus.Counter
	wakeStage *prometheus.HistogramVec
}

func newMetrics(g *Gateway) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), refused: map[refusal]prometheus.Counter{}}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(m.registry)
	m.accepted = factory.NewCounter(prometheus.CounterOpts{Name: "dormouse_gateway_connections_total", Help: "Connections accepted."})
	m.held = factory.NewCounter(prometheus.CounterOpts{
		Name: "dormouse_gateway_held_connections_total",
		Help: "Connections that had to wait for a backend.",
	})
	m.answered = factory.NewCounter(prometheus.CounterOpts{
		Name: "dormouse_gateway_answered_requests_total",
		Help: "Passive HTTP requests that the gateway answered for a target that was asleep or waking.",
	})
	refused := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "dormouse_gateway_refused_connections_total",
		Help: "Connections refused, by reason.",
	}, []string{"reason"})
	for why := range explanations {
		m.refused[why] = refused.WithLabelValues(string(why))
	}
	m.wakeStage = factory.NewHistogramVec(prometheus.HistogramOpts{
		Name: "dormouse_gateway_wake_seconds",
		Help: "Time of a wake by stage: request (until the controller grants it), start (until a backend has an address), " +
			"ready (until it answers), and total.",
		Buckets: prometheus.ExponentialBuckets(0.005, 2, 17),
	}, []string{"stage"})
	gauge := func(name, help string, value func() int) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) })
	}
	gauge("dormouse_gateway_connections", "Connections now, held ones included.", g.connections.used)
	gauge("dormouse_gateway_connections_limit",
		"The most connections that this replica takes.", func() int { return g.connectionLimits().total })
	gauge("dormouse_gateway_held_connections", "Connections that are waiting for a backend now.", g.held.used)
	gauge("dormouse_gateway_listeners", "Ports that are bound.", func() int { return int(g.listening.Load()) })
	return m
}
