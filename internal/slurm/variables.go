package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Env is a process's variables.
type Env map[string]string

// NewEnv takes NAME=VALUE pairs.
func NewEnv(pairs []string) Env {
	env := Env{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// Pairs reverses NewEnv.
func (e Env) Pairs() (pairs []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		pairs = append(pairs, name+"="+e[name])
	}
	return pairs
}

// Number is 0 for a variable that is unset or no number.
func (e Env) Number(name string) int {
	n, _ := strconv.Atoi(e[name])
	return n
}

// Set gives a value to each of the names, since many variables have an older name too.
func (e Env) Set(value any, names ...string) {
	for _, name := range names {
		e[name] = fmt.Sprint(value)
	}
}

func join(numbers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
}

// perNode writes 2,2,2,1 as 2(x3),1.
func perNode(counts []int) string {
	var items []string
	for len(counts) > 0 {
		n, item := 1, strconv.Itoa(counts[0])
		for n < len(counts) && counts[n] == counts[0] {
			n++
		}
		if n > 1 {
			item += fmt.Sprintf("(x%d)", n)
		}
		items, counts = append(items, item), counts[n:]
	}
	return strings.Join(items, ",")
}

// spread gives the first nodes one more task where they do not come out even.
func spread(tasks, nodes int) []int {
	counts := make([]int, nodes)
	for i := range counts {
		counts[i] = divideUp(tasks-i, nodes)
	}
	return counts
}

// optionVariables repeat the options that were given.
var optionVariables = map[string]string{
	"ntasks-per-node": "SLURM_NTASKS_PER_NODE", "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
	"cpus-per-task": "SLURM_CPUS_PER_TASK", "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
	"gpus": "SLURM_GPUS", "gpus-per-node": "SLURM_GPUS_PER_NODE", "gpus-per-task": "SLURM_GPUS_PER_TASK", "gpu-bind": "SLURM_GPU_BIND",
	"distribution": "SLURM_DISTRIBUTION", "dependency": "SLURM_JOB_DEPENDENCY", "job-name": "SLURM_JOB_NAME",
	"account": "SLURM_JOB_ACCOUNT", "partition": "SLURM_JOB_PARTITION", "qos": "SLURM_JOB_QOS",
}

var sizeVariables = map[string]string{"mem": "SLURM_MEM_PER_NODE", "mem-per-cpu": "SLURM_MEM_PER_CPU", "mem-per-gpu": "SLURM_MEM_PER_GPU"}

// Variables are those that are known when the job is submitted.
func (j *Job) Variables(settings Settings) Env {
	env := Env{}
	for option, name := range optionVariables {
		if settings.Has(option) {
			env[name] = settings.Value(option)
		}
	}
	for option, name := range sizeVariables {
		if size, err := parseMiB(settings.Value(option)); err == nil {
			env.Set(size, name)
		}
	}
	if !parseExport(settings.Value("export")).all {
		env["SLURM_EXPORT_ENV"] = "NONE" // The variables that it names are the pods' own, so tasks keep them.
	}
	// Where there are so many tasks for each node, their number follows a resize.
	perNode, _ := parseCount(settings.Value("ntasks-per-node"))
	if j.Tasks != perNode*j.Nodes && (j.Tasks != j.Nodes || settings.Has("ntasks")) {
		env.Set(j.Tasks, "SLURM_NTASKS")
	}
	env.Set(j.CPUs, "SLURM_CPUS_ON_NODE")
	return env
}

// ArrayVariables are those that all jobs of an array have. Its indices are in order.
func ArrayVariables(arrayID int, indices []int) Env {
	step := 1
	if len(indices) > 1 {
		step = indices[1] - indices[0]
	}
	for i := 2; i < len(indices) && step > 1; i++ {
		if indices[i]-indices[i-1] != step {
			step = 1
		}
	}
	env := Env{}
	env.Set(arrayID, "SLURM_ARRAY_JOB_ID")
	env.Set(len(indices), "SLURM_ARRAY_TASK_COUNT")
	env.Set(indices[0], "SLURM_ARRAY_TASK_MIN")
	env.Set(indices[len(indices)-1], "SLURM_ARRAY_TASK_MAX")
	env.Set(step, "SLURM_ARRAY_TASK_STEP")
	return env
}

// EnvRestartCount comes from the controller, which alone knows of attempts in which nothing ran.
const EnvRestartCount = "SLURM_RESTART_COUNT"

// ScriptEnv adds to rank 0's own variables those that depend on the attempt.
func ScriptEnv(pod Env, hosts []string) Env {
	env := maps.Clone(pod)
	delete(env, EnvScript)
	// Each job of an array has an ID of its own. The index is read here because rerun may give it another.
	if index, ok := env["GPUJOB_INDEX"]; ok {
		env["SLURM_ARRAY_TASK_ID"] = index
	}
	env.Set(env.Number("SLURM_JOB_ID")+env.Number("GPUJOB_INDEX"), "SLURM_JOB_ID", "SLURM_JOBID")
	env.Set(CompressHosts(hosts), "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	env.Set(len(hosts), "SLURM_JOB_NUM_NODES", "SLURM_NNODES")
	env.Set(hosts[0], "SLURMD_NODENAME", "SLURM_SUBMIT_HOST")
	env.Set(0, "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS")
	env.Set("gpujob", "SLURM_CLUSTER_NAME")
	// Some sites set this, and their scripts would otherwise work in /.
	env["SLURM_TMPDIR"] = cmp.Or(env["SLURM_TMPDIR"], "/tmp")
	// Lightning takes SLURM_NTASKS to mean that srun starts its processes, so it is set only where Slurm sets it.
	tasks := cmp.Or(env.Number("SLURM_NTASKS"), env.Number("SLURM_NTASKS_PER_NODE")*len(hosts))
	if tasks > 0 {
		env.Set(tasks, "SLURM_NTASKS", "SLURM_NPROCS")
	}
	env.Set(perNode(spread(cmp.Or(tasks, len(hosts)), len(hosts))), "SLURM_TASKS_PER_NODE")
	env.Set(perNode(slices.Repeat([]int{env.Number("SLURM_CPUS_ON_NODE")}, len(hosts))), "SLURM_JOB_CPUS_PER_NODE")
	if gpus := env.Number("GPUJOB_GPUS"); gpus > 0 {
		env.Set(gpus, "SLURM_GPUS_ON_NODE")
		env.Set(join(sequence(0, gpus)), "SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES")
	}
	return env
}
