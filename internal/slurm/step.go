package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Step is what one srun asks for.
type Step struct {
	// Settings has its options, with those that the caller's variables stand for.
	Settings
	Command []string
	// KillOnBadExit ends all tasks once one has failed.
	KillOnBadExit bool
	// Wait is how long the other tasks may outlive the first, and Limit how long all may run. 0 is for ever.
	Wait, Limit time.Duration
	// Notes list what is ignored.
	Notes []string

	caller Env
	// hosts are the job's, each of which has nodeGPUs and nodeCPUs.
	hosts              []string
	nodeGPUs, nodeCPUs int
	// required and allowed are indices of hosts.
	required, allowed []int
	nodes, tasks      int
	// Of each node it takes gpus, or gpusPerTask. With -1 it sees all, and keeps no other step from them.
	gpus, gpusPerTask       int
	cpusPerTask, cpusPerGPU int
	cyclic                  bool
	bind                    binding
}

// inherited are the variables that stand for options of srun, weakest first.
var inherited = [][2]string{
	{"SLURM_GPUS_PER_TASK", "gpus-per-task"}, {"SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"}, {"SLURM_GPU_BIND", "gpu-bind"},
	{"SLURM_DISTRIBUTION", "distribution"}, {"SLURM_EXPORT_ENV", "export"}, {"SRUN_EXPORT_ENV", "export"},
	{"SRUN_CPUS_PER_TASK", "cpus-per-task"}, {"SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"}, {"SLURM_WAIT", "wait"},
	{"SLURM_LABELIO", "label"}, {"SLURM_OVERLAP", "overlap"}, {"SLURM_EXACT", "exact"}, {"SLURM_MPI_TYPE", "mpi"},
}

// ParseStep reads srun's command line.
func ParseStep(args []string, caller Env) (*Step, error) {
	given, command, err := parseOptions(stepOptions, args)
	var defaults Settings
	for _, pair := range inherited {
		if value := caller[pair[0]]; value != "" && value != "0" {
			defaults = append(defaults, Setting{Name: pair[1], Value: value})
		}
	}
	return &Step{Settings: defaults.Override(given), Command: command, caller: caller}, err
}

// judgeStep also knows the options that depend on their value.
func judgeStep(settings Settings) (notes []string, err error) {
	notes, err = settings.judge(stepOptions)
	if mpi := settings.Value("mpi"); mpi != "" && mpi != "none" && !strings.Contains(mpi, "$") {
		err = errors.Join(err, fmt.Errorf("--mpi=%s is refused: srun has no PMI server; start an MPI program with mpirun, and any other without --mpi", mpi))
	}
	if bind := settings.Value("cpu-bind"); bind != "" && !strings.HasSuffix(bind, "none") && !strings.HasSuffix(bind, "no") {
		notes = append(notes, "ignored --cpu-bind: "+noBinding)
	}
	return notes, err
}

// Check fits the step to the job that the caller's variables describe. The other methods need it.
func (s *Step) Check() (err error) {
	if s.hosts, err = ExpandHosts(s.caller["SLURM_JOB_NODELIST"]); err != nil {
		return fmt.Errorf("SLURM_JOB_NODELIST: %w", err)
	}
	switch {
	case len(s.hosts) == 0:
		return errors.New("SLURM_JOB_NODELIST is not set: srun works only in a script that 'kubectl gpujob sbatch' has started")
	case len(s.Command) == 0:
		return errors.New("no command is given")
	case s.Has("jobid") && s.Value("jobid") != s.caller["SLURM_JOB_ID"]:
		return fmt.Errorf("--jobid=%s is not this job, and no other can be reached", s.Value("jobid"))
	case slices.Contains(s.Command, ":") && slices.ContainsFunc(s.Command[slices.Index(s.Command, ":"):], func(word string) bool { return strings.HasPrefix(word, "-") }):
		return errors.New("a step cannot have several parts joined by a colon; start an srun for each")
	}
	s.nodeGPUs = s.caller.Number("GPUJOB_GPUS")
	cpus, _, _ := strings.Cut(s.caller["SLURM_JOB_CPUS_PER_NODE"], "(")
	s.nodeCPUs, _ = strconv.Atoi(cpus) // With none, steps do not wait for cores.

	r := &reader{Settings: s.Settings}
	s.Notes, r.err = judgeStep(s.Settings)
	s.KillOnBadExit = s.Has("kill-on-bad-exit") && s.Value("kill-on-bad-exit") != "0"
	s.Wait, s.Limit = time.Duration(read(r, "wait", parseNumber))*time.Second, time.Duration(read(r, "time", parseSeconds))*time.Second
	s.cyclic, s.cpusPerTask = read(r, "distribution", parseCyclic), read(r, "cpus-per-task", parseCount)
	s.cpusPerGPU = read(r, "cpus-per-gpu", parseCount)
	q, _ := readRequest(r)
	s.setHosts(r)
	if r.err == nil {
		s.setTasks(r, q)
	}
	if r.err == nil {
		s.setGPUs(r, q)
	}
	return r.err
}

func (s *Step) setHosts(r *reader) {
	indices := func(list string) (found []int, err error) {
		if strings.Contains(list, "/") {
			return nil, errors.New("give the names, not a file of them")
		}
		names, err := ExpandHosts(list)
		for _, name := range names {
			short, _, _ := strings.Cut(name, ".")
			i := slices.IndexFunc(s.hosts, func(host string) bool { return host == name || host == short })
			if i < 0 {
				return nil, fmt.Errorf("%s is not one of this job's nodes, %s", name, CompressHosts(s.hosts))
			}
			found = append(found, i)
		}
		return slices.Compact(slices.Sorted(slices.Values(found))), err
	}
	r.oneOf("relative", "nodelist")
	excluded, first := read(r, "exclude", indices), read(r, "relative", parseNumber)
	s.required = read(r, "nodelist", indices)
	s.allowed = slices.DeleteFunc(sequence(0, len(s.hosts)), func(i int) bool { return i < first || slices.Contains(excluded, i) })
	if len(s.allowed) == 0 || slices.ContainsFunc(s.required, func(i int) bool { return slices.Contains(excluded, i) }) {
		r.fail("--exclude or --relative leaves out the nodes that the step needs")
	}
}

// setTasks takes from the job what the command line leaves open.
func (s *Step) setTasks(r *reader, q request) {
	nodes := min(cmp.Or(s.caller.Number("SLURM_NNODES"), len(s.hosts)), len(s.allowed))
	if q.gpus > 0 {
		nodes = min(nodes, q.gpus)
	}
	nodes = cmp.Or(q.nodes, max(nodes, len(s.required)))
	if q.tasks == 0 && q.tasksPerNode == 0 && (q.gpus == 0 || q.gpusPerTask+q.tasksPerGPU == 0) {
		if q.tasks = s.caller.Number("SLURM_NTASKS"); q.tasks <= 0 || nodes != s.caller.Number("SLURM_NNODES") {
			q.tasks = cmp.Or(nodes*s.caller.Number("SLURM_NTASKS_PER_NODE"), q.tasks)
		}
	}
	if q.tasks == 0 || q.tasksPerNode == 0 {
		q.nodes = nodes
	}
	s.nodes, s.tasks = q.count(nodes)
	if s.nodes = max(s.nodes, min(len(s.required), s.tasks)); q.nodes == 0 || s.tasks < len(s.required) {
		s.required = s.required[:min(len(s.required), s.tasks)]
	}
	switch {
	case s.tasks < 1 || s.tasks > maxCount || s.nodes < 1:
		r.fail("a step has 1 to %d tasks, not %d on %d nodes", maxCount, s.tasks, s.nodes)
	case s.nodes > len(s.allowed):
		r.fail("the step needs %d nodes, and there are %d", s.nodes, len(s.allowed))
	case r.Has("nodes") && s.nodes > q.nodes && q.nodes > 0:
		r.fail("%s names more nodes than %s", r.show("nodelist"), r.show("nodes"))
	case q.tasksPerNode > 0 && divideUp(s.tasks, s.nodes) > q.tasksPerNode:
		r.fail("%d tasks do not fit in %d nodes with %s", s.tasks, s.nodes, r.show("ntasks-per-node"))
	}
}

func (s *Step) setGPUs(r *reader, q request) {
	most := divideUp(s.tasks, s.nodes)
	switch s.gpus, s.bind = -1, bindNone; {
	case r.Has("gpus") && q.gpus%s.nodes != 0:
		r.fail("%d GPUs cannot be split evenly over %d nodes", q.gpus, s.nodes)
	case r.Has("gpus"):
		s.gpus = q.gpus / s.nodes
	case r.Has("gres") || r.Has("gpus-per-node"):
		s.gpus = q.gpusPerNode
	case r.Has("gpus-per-task"):
		s.gpus, s.gpusPerTask = most*q.gpusPerTask, q.gpusPerTask
	case q.tasksPerGPU > 0:
		s.gpus = divideUp(most, q.tasksPerGPU)
	}
	switch {
	case r.Has("gpu-bind"):
		s.bind = read(r, "gpu-bind", parseBinding)
	case q.gpusPerTask > 0:
		s.bind = bindPerTask(q.gpusPerTask)
	case q.tasksPerGPU > 0:
		s.bind = bindSingle(q.tasksPerGPU)
	}
	if s.gpus > s.nodeGPUs {
		r.fail("the step needs %d GPUs on a node, and the job has %d", s.gpus, s.nodeGPUs)
	}
}
