package controller

import (
	"cmp"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// metrics is also the work queue's MetricsProvider.
type metrics struct {
	all []prometheus.Collector

	lists, watches, restarts, gpuSeconds *prometheus.CounterVec
	passes, conflicts, errors, panics    prometheus.Counter
	waits                                prometheus.Histogram
}

func keep[T prometheus.Collector](m *metrics, collector T) T {
	m.all = append(m.all, collector)
	return collector
}

func newMetrics() *metrics {
	m := &metrics{}
	counter := func(name, help string) prometheus.Counter {
		return keep(m, prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help}))
	}
	counters := func(name, help, label string) *prometheus.CounterVec {
		return keep(m, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label}))
	}
	m.lists = counters("gpujob_informer_lists_total", "Full lists, the first included.", "resource")
	m.watches = counters("gpujob_informer_watches_total", "Watches opened.", "resource")
	m.restarts = counters("gpujob_restarts_total", "Attempts that ended without ending their job.", "reason")
	m.gpuSeconds = counters("gpujob_gpu_seconds_total", "GPUs times seconds held by attempts that have ended.", "namespace")
	m.passes = counter("gpujob_scheduling_passes_total", "Scheduling passes.")
	m.conflicts = counter("gpujob_status_conflicts_total", "Status writes refused because the job had changed.")
	m.errors = counter("gpujob_reconcile_errors_total", "Reconciles that failed and were repeated.")
	m.panics = counter("gpujob_reconcile_panics_total", "Reconciles that failed with a panic, which is a bug in gpujob.")
	m.waits = keep(m, prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "gpujob_wait_seconds", Help: "Time from a job's creation to its first GPUs.", Buckets: prometheus.ExponentialBuckets(1, 4, 10),
	}))
	return m
}

func (m *metrics) register(registerer prometheus.Registerer, c *controller) error {
	errs := []error{registerer.Register(stateCollector{c})}
	for _, collector := range m.all {
		errs = append(errs, registerer.Register(collector))
	}
	return errors.Join(errs...)
}

var (
	jobsDesc = prometheus.NewDesc("gpujob_jobs", "Jobs by phase.", []string{"namespace", "phase"}, nil)
	gpusDesc = prometheus.NewDesc("gpujob_gpus", "GPUs by state.", []string{"state"}, nil)
)

// stateCollector counts jobs and GPUs when scraped.
type stateCollector struct{ *controller }

func (stateCollector) Describe(out chan<- *prometheus.Desc) {
	out <- jobsDesc
	out <- gpusDesc
}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	jobs := map[[2]string]int{}
	for _, job := range c.cache.JobsIn(metav1.NamespaceAll) {
		jobs[[2]string{job.Namespace, string(cmp.Or(job.Status.Phase, v1alpha1.PhaseQueued))}]++
	}
	for labels, n := range jobs {
		out <- prometheus.MustNewConstMetric(jobsDesc, prometheus.GaugeValue, float64(n), labels[:]...)
	}
	free, held, unhealthy := c.scheduler.counts()
	for state, n := range map[string]int{"free": free, "held": held, "unhealthy": unhealthy} {
		out <- prometheus.MustNewConstMetric(gpusDesc, prometheus.GaugeValue, float64(n), state)
	}
}

func (m *metrics) queueGauge(name, help, queue string) prometheus.Gauge {
	return keep(m, prometheus.NewGauge(prometheus.GaugeOpts{Name: "workqueue_" + name, Help: help, ConstLabels: prometheus.Labels{"name": queue}}))
}

func (m *metrics) queueCounter(name, help, queue string) prometheus.Counter {
	return keep(m, prometheus.NewCounter(prometheus.CounterOpts{Name: "workqueue_" + name, Help: help, ConstLabels: prometheus.Labels{"name": queue}}))
}

func (m *metrics) queueHistogram(name, help, queue string) prometheus.Histogram {
	return keep(m, prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "workqueue_" + name, Help: help, ConstLabels: prometheus.Labels{"name": queue}, Buckets: prometheus.ExponentialBuckets(1e-5, 10, 8),
	}))
}

func (m *metrics) NewDepthMetric(queue string) workqueue.GaugeMetric {
	return m.queueGauge("depth", "Keys waiting in the work queue.", queue)
}

func (m *metrics) NewAddsMetric(queue string) workqueue.CounterMetric {
	return m.queueCounter("adds_total", "Keys added to the work queue.", queue)
}

func (m *metrics) NewRetriesMetric(queue string) workqueue.CounterMetric {
	return m.queueCounter("retries_total", "Keys added with a delay.", queue)
}

func (m *metrics) NewLatencyMetric(queue string) workqueue.HistogramMetric {
	return m.queueHistogram("queue_duration_seconds", "Time that a key waits for a worker.", queue)
}

func (m *metrics) NewWorkDurationMetric(queue string) workqueue.HistogramMetric {
	return m.queueHistogram("work_duration_seconds", "Time that a reconcile takes.", queue)
}

func (m *metrics) NewUnfinishedWorkSecondsMetric(queue string) workqueue.SettableGaugeMetric {
	return m.queueGauge("unfinished_work_seconds", "Summed age of the reconciles under way.", queue)
}

func (m *metrics) NewLongestRunningProcessorSecondsMetric(queue string) workqueue.SettableGaugeMetric {
	return m.queueGauge("longest_running_processor_seconds", "Age of the oldest reconcile under way.", queue)
}
