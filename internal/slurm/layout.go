package slurm

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Hold is what a running step has of one node.
type Hold struct {
	Host  string
	Tasks int
	// GPUs and CPUs are those that other steps must wait for.
	GPUs []int
	CPUs int
}

// Place chooses the step's nodes and GPUs beside those of the running steps, or returns nil if it must wait.
// Only a step that asks for a part of a node waits, or keeps another waiting.
func (s *Step) Place(running []Hold) []Hold {
	used := map[string]Hold{}
	for _, h := range running {
		if sum := used[h.Host]; !s.Has("overlap") {
			used[h.Host] = Hold{Tasks: sum.Tasks + h.Tasks, CPUs: sum.CPUs + h.CPUs, GPUs: append(sum.GPUs, h.GPUs...)}
		}
	}
	freeGPUs := func(node int) []int {
		return slices.DeleteFunc(sequence(0, s.nodeGPUs), func(gpu int) bool { return slices.Contains(used[s.hosts[node]].GPUs, gpu) })
	}
	counts := spread(s.tasks, s.nodes)
	full := func(node int) bool {
		return len(freeGPUs(node)) < s.gpus || used[s.hosts[node]].CPUs+s.cpusFor(counts[0]) > s.nodeCPUs
	}
	others := slices.DeleteFunc(slices.Clone(s.allowed), func(node int) bool { return slices.Contains(s.required, node) || full(node) })
	if !s.Has("relative") {
		slices.SortStableFunc(others, func(a, b int) int { return cmp.Compare(used[s.hosts[a]].Tasks, used[s.hosts[b]].Tasks) })
	}
	nodes := slices.Concat(s.required, others)
	if len(nodes) < s.nodes || slices.ContainsFunc(s.required, full) {
		return nil
	}
	var holds []Hold
	for i, node := range slices.Sorted(slices.Values(nodes[:s.nodes])) {
		gpus := max(cmp.Or(s.gpusPerTask*counts[i], s.gpus), 0)
		holds = append(holds, Hold{Host: s.hosts[node], Tasks: counts[i], GPUs: freeGPUs(node)[:gpus], CPUs: s.cpusFor(counts[i])})
	}
	return holds
}

// cpusFor is at most a whole node, since nothing confines a task to its cores.
func (s *Step) cpusFor(tasks int) int {
	if s.Has("overcommit") || s.Has("whole") || !s.Has("exact") && !s.Has("exclusive") && s.cpusPerTask+s.cpusPerGPU == 0 {
		return 0
	}
	if s.cpusPerGPU > 0 && s.gpus > 0 {
		return min(s.cpusPerGPU*s.gpus, s.nodeCPUs)
	}
	return min(tasks*cmp.Or(s.cpusPerTask, s.caller.Number("SLURM_CPUS_PER_TASK"), 1), s.nodeCPUs)
}

// Task is one process of a step.
type Task struct {
	Host string
	// Env is all of its variables if Complete, and otherwise goes on top of its pod's own.
	Env      Env
	Complete bool
}

// Tasks lists the tasks of a placed step, by their numbers.
func (s *Step) Tasks(id int, holds []Hold) ([]Task, error) {
	common, complete := s.stepEnv(id, holds)
	tasks, first := make([]Task, s.tasks), 0
	for node, hold := range holds {
		numbers := sequence(first, hold.Tasks)
		for local := range numbers {
			if s.cyclic {
				numbers[local] = node + local*len(holds)
			}
		}
		first += hold.Tasks
		for local, number := range numbers {
			env := maps.Clone(common)
			env.Set(number, "SLURM_PROCID")
			env.Set(local, "SLURM_LOCALID")
			env.Set(node, "SLURM_NODEID")
			env.Set(join(numbers), "SLURM_GTIDS")
			env.Set(hold.Host, "SLURMD_NODENAME")
			if hold.CPUs > 0 {
				env.Set(hold.CPUs, "SLURM_CPUS_ON_NODE")
			}
			if err := s.showGPUs(env, hold, local); err != nil {
				return nil, err
			}
			tasks[number] = Task{hold.Host, env, complete}
		}
	}
	return tasks, nil
}

func (s *Step) stepEnv(id int, holds []Hold) (env Env, complete bool) {
	exported := parseExport(s.Value("export"))
	env = maps.Clone(s.caller)
	maps.DeleteFunc(env, func(name, _ string) bool { return !exported.all && !strings.HasPrefix(name, "SLURM_") })
	for _, pair := range exported.variables {
		if name, value, given := strings.Cut(pair, "="); given {
			env[name] = value
		} else if value, set := s.caller[name]; set {
			env[name] = value
		}
	}
	var hosts []string
	for _, hold := range holds {
		hosts = append(hosts, hold.Host)
	}
	counts := perNode(spread(s.tasks, s.nodes))
	env.Set(id, "SLURM_STEP_ID", "SLURM_STEPID")
	env.Set(CompressHosts(hosts), "SLURM_STEP_NODELIST")
	env.Set(s.nodes, "SLURM_STEP_NUM_NODES")
	env.Set(s.tasks, "SLURM_STEP_NUM_TASKS")
	env.Set(counts, "SLURM_STEP_TASKS_PER_NODE")
	if !s.Has("preserve-env") {
		env.Set(s.nodes, "SLURM_NNODES")
		env.Set(s.tasks, "SLURM_NTASKS", "SLURM_NPROCS")
		env.Set(counts, "SLURM_TASKS_PER_NODE")
	}
	if s.Has("unbuffered") { // Slurm gives the tasks a terminal, to the same end.
		env["PYTHONUNBUFFERED"] = "1"
	}
	for _, option := range []string{"ntasks-per-node", "cpus-per-task", "gpus-per-task"} {
		if s.Has(option) {
			env[optionVariables[option]] = s.Value(option)
		}
	}
	return env, exported.all
}

// showGPUs overwrites the caller's CUDA_VISIBLE_DEVICES, as Slurm does.
func (s *Step) showGPUs(env Env, hold Hold, local int) error {
	if s.nodeGPUs == 0 {
		return nil
	}
	gpus := hold.GPUs
	if s.gpus < 0 {
		gpus = sequence(0, s.nodeGPUs)
	}
	var visible []int
	if len(gpus) > 0 {
		for _, i := range s.bind(local, len(gpus)) {
			if i >= len(gpus) {
				return fmt.Errorf("a task is bound to GPU %d, counted from 0, and the step has %d on %s", i, len(gpus), hold.Host)
			}
			visible = append(visible, gpus[i])
		}
	}
	env.Set(len(gpus), "SLURM_GPUS_ON_NODE")
	env.Set(join(gpus), "SLURM_STEP_GPUS")
	env.Set(join(visible), "CUDA_VISIBLE_DEVICES")
	return nil
}

var fileSymbol = regexp.MustCompile(`%(\d?)([%AaJjNnstux])`)

// FileName fills in a pattern of --output, --error or --input.
func (t Task) FileName(pattern string) string {
	env := t.Env
	numbers := map[string]string{
		"A": cmp.Or(env["SLURM_ARRAY_JOB_ID"], env["SLURM_JOB_ID"]), "a": cmp.Or(env["SLURM_ARRAY_TASK_ID"], "4294967294"),
		"j": env["SLURM_JOB_ID"], "n": env["SLURM_NODEID"], "s": env["SLURM_STEP_ID"], "t": env["SLURM_PROCID"],
	}
	texts := map[string]string{"%": "%", "J": env["SLURM_JOB_ID"] + "." + env["SLURM_STEP_ID"], "N": t.Host, "u": env["SLURM_JOB_USER"], "x": env["SLURM_JOB_NAME"]}
	return fileSymbol.ReplaceAllStringFunc(pattern, func(symbol string) string {
		m := fileSymbol.FindStringSubmatch(symbol)
		if number, ok := numbers[m[2]]; ok {
			width, _ := strconv.Atoi(m[1]) // None is 0.
			return strings.Repeat("0", max(width-len(number), 0)) + number
		}
		return texts[m[2]]
	})
}
