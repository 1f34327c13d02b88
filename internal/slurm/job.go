package slurm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// usualGPUsPerNode is the most that a job gets on one node without saying that it means one node.
const usualGPUsPerNode = 8

// Job is what a script and sbatch's command line ask for. CPUs, GPUs and sizes are for each node.
type Job struct {
	Nodes, Tasks, GPUs, CPUs int
	// Model is the type of GPU, or empty for any.
	Model string
	// MemoryMiB, DiskMiB and Seconds are 0 for no limit.
	MemoryMiB, DiskMiB int64
	Seconds            int32
	After, AfterAny    []string
	// Export has NAME=VALUE, or NAME for the submitter's value.
	Export []string
	Signal Signal
	// Notes list what is ignored or chosen.
	Notes []string
}

// NewJob takes the settings that count.
func NewJob(settings Settings) (*Job, error) {
	r := &reader{Settings: settings}
	job := &Job{Seconds: read(r, "time", parseSeconds), DiskMiB: read(r, "tmp", parseMiB), Signal: read(r, "signal", parseSignal)}
	notes, err := settings.judge(BatchOptions)
	if job.Notes = notes; err != nil {
		r.fail("%w\nTo do without an option that has a value, pass it empty on the command line, as in --begin=", err)
	}
	waits := read(r, "dependency", parseDependencies)
	job.After, job.AfterAny = waits.ok, waits.any
	exported := parseExport(r.Value("export"))
	if job.Export = exported.variables; exported.all && r.Has("export") {
		job.note("ignored ALL in --export: the script starts with the image's variables, and those that --export or --env name")
	}
	read(r, "distribution", parseCyclic)
	read(r, "gpu-bind", parseBinding)
	job.setSize(r)
	if r.err == nil {
		job.setCPUsAndMemory(r)
	}
	return job, r.err
}

func (j *Job) note(format string, args ...any) {
	j.Notes = append(j.Notes, fmt.Sprintf(format, args...))
}

// request has the options that say how many nodes, tasks and GPUs there are. 0 is not given.
type request struct {
	nodes, tasks, tasksPerNode, tasksPerGPU int
	gpus, gpusPerNode, gpusPerTask          int
}

var gpuOptions = []string{"gres", "gpus-per-node", "gpus", "gpus-per-task"}

func readRequest(r *reader) (q request, model string) {
	gres, perNode, total, perTask := read(r, "gres", parseGRES), read(r, "gpus-per-node", parseGPUs), read(r, "gpus", parseGPUs), read(r, "gpus-per-task", parseGPUs)
	if r.Has("gres") && r.Has("gpus-per-node") && gres.count != perNode.count {
		r.oneOf("gres", "gpus-per-node")
	}
	r.oneOf("ntasks-per-gpu", "gpus-per-task")
	for _, g := range []gpus{gres, perNode, total, perTask} {
		if model = cmp.Or(model, g.model); g.model != "" && !strings.EqualFold(g.model, model) {
			r.fail("a job's GPUs are all of one type, not %s and %s", model, g.model)
		}
	}
	return request{
		nodes: read(r, "nodes", parseNodes), tasks: read(r, "ntasks", parseCount),
		tasksPerNode: read(r, "ntasks-per-node", parseCount), tasksPerGPU: read(r, "ntasks-per-gpu", parseCount),
		gpus: total.count, gpusPerNode: max(gres.count, perNode.count), gpusPerTask: perTask.count,
	}, model
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// count works out the nodes and tasks. With nothing to say how many nodes, it takes nodes.
func (q request) count(nodes int) (_, tasks int) {
	switch tasks = q.tasks; {
	case tasks > 0:
	case q.gpus > 0 && q.gpusPerTask > 0:
		tasks = max(q.gpus/q.gpusPerTask, 1)
	case q.gpus > 0 && q.tasksPerGPU > 0:
		tasks = q.gpus * q.tasksPerGPU
	}
	switch {
	case q.nodes > 0:
		nodes = q.nodes
	case q.gpus > 0 && q.gpusPerNode > 0:
		nodes = divideUp(q.gpus, q.gpusPerNode)
	case tasks > 0 && q.tasksPerNode > 0:
		nodes = divideUp(tasks, q.tasksPerNode)
	case tasks > 0 && q.gpusPerTask > 0 && q.gpusPerNode >= q.gpusPerTask:
		nodes = divideUp(tasks, q.gpusPerNode/q.gpusPerTask)
	}
	tasks = cmp.Or(tasks, nodes*cmp.Or(q.tasksPerNode, q.gpusPerNode*q.tasksPerGPU, 1))
	return min(nodes, tasks), tasks
}

func (j *Job) setSize(r *reader) {
	q, model := readRequest(r)
	if r.err != nil {
		return
	}
	j.Model = model
	j.Nodes, j.Tasks = q.count(1)
	if j.Nodes < q.nodes {
		j.note("%d tasks cannot use %d nodes, so the job gets %d, as in Slurm", j.Tasks, q.nodes, j.Nodes)
	} else if strings.Contains(r.Value("nodes"), "-") {
		j.note("the job gets %d of %s", j.Nodes, r.show("nodes"))
	}
	total := cmp.Or(q.gpus, q.gpusPerNode*j.Nodes, q.gpusPerTask*j.Tasks)
	if total == 0 && q.tasksPerGPU > 0 && !slices.ContainsFunc(gpuOptions, r.Has) {
		total = divideUp(j.Tasks, q.tasksPerGPU)
	}
	j.GPUs = total / j.Nodes
	switch most := divideUp(j.Tasks, j.Nodes); {
	case j.Tasks > maxCount:
		r.fail("a job has at most %d tasks, not %d", maxCount, j.Tasks)
	case q.tasksPerNode > 0 && most > q.tasksPerNode:
		r.fail("%d tasks do not fit in %d nodes with %s", j.Tasks, j.Nodes, r.show("ntasks-per-node"))
	case total%j.Nodes != 0:
		r.fail("%d GPUs cannot be split evenly over %d nodes, and all workers of a job are alike", total, j.Nodes)
	case q.gpusPerNode > 0 && q.gpusPerNode != j.GPUs:
		r.fail("%s is not %d nodes of %d", r.show("gpus"), j.Nodes, q.gpusPerNode)
	case q.gpusPerTask*most > j.GPUs:
		r.fail("%d tasks with %s need %d GPUs on a node, which gets %d", most, r.show("gpus-per-task"), q.gpusPerTask*most, j.GPUs)
	case j.GPUs > usualGPUsPerNode && q.nodes+q.gpusPerNode+q.tasksPerNode == 0:
		r.fail("say with --nodes over how many nodes the %d GPUs are spread", total)
	case total == 0 && !slices.ContainsFunc(gpuOptions, r.Has) && r.Value("exclusive") == Present:
		r.fail("%s would give it all of a node's GPUs: say how many with --gpus-per-node, which may be 0", r.show("exclusive"))
	case total == 0 && !slices.ContainsFunc(gpuOptions, r.Has):
		j.note("it asks for no GPUs and gets none; add --gpus-per-node N if its partition gave it some")
	}
	if r.Has("exclusive") {
		j.note("ignored --exclusive: the job gets the GPUs, cores and memory that it asks for, and may share a node")
	}
}

func (j *Job) setCPUsAndMemory(r *reader) {
	r.oneOf("cpus-per-task", "cpus-per-gpu")
	r.oneOf("mem", "mem-per-cpu", "mem-per-gpu")
	for _, name := range []string{"cpus-per-gpu", "mem-per-gpu"} {
		if r.Has(name) && j.GPUs == 0 {
			r.fail("%s needs GPUs, and the job asks for none", r.show(name))
		}
	}
	tasks := divideUp(j.Tasks, j.Nodes)
	if r.Has("overcommit") {
		tasks = 1
	}
	j.CPUs = max(tasks*cmp.Or(read(r, "cpus-per-task", parseCount), 1), j.GPUs*read(r, "cpus-per-gpu", parseCount), read(r, "mincpus", parseCount))
	if j.CPUs > maxCount {
		r.fail("no node has %d cores", j.CPUs)
		return
	}
	j.MemoryMiB = read(r, "mem", parseMiB) + read(r, "mem-per-cpu", parseMiB)*int64(j.CPUs) + read(r, "mem-per-gpu", parseMiB)*int64(j.GPUs)
	if r.Has("mem") && j.MemoryMiB == 0 {
		j.note("with --mem=0 a worker has no limit on memory, and none is set aside for it; --mem SIZE does both")
	}
}
