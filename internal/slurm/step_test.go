package slurm

import (
	"fmt"
	"strings"
	"testing"
)

// start returns no tasks if the step must wait.
func start(caller Env, line string, running *[]Hold) ([]Task, error) {
	step, err := ParseStep(append(strings.Fields(line), "prog"), caller)
	if err == nil {
		err = step.Check()
	}
	if err != nil {
		return nil, err
	}
	holds := step.Place(*running)
	if holds == nil {
		return nil, nil
	}
	*running = append(*running, holds...)
	return step.Tasks(4, holds)
}

// show gives each task's node, its number there, and its GPUs.
func show(tasks []Task) string {
	var words []string
	for _, task := range tasks {
		words = append(words, fmt.Sprintf("%s/%s:%s", task.Host, task.Env["SLURM_LOCALID"], task.Env["CUDA_VISIBLE_DEVICES"]))
	}
	return strings.Join(words, " ")
}

func TestTasksAreLaidOut(t *testing.T) {
	for job, steps := range map[string]map[string]string{
		"-N2 --ntasks-per-node=2 --gres=gpu:2": {
			"":                              "n0/0:0,1 n0/1:0,1 n1/0:0,1 n1/1:0,1",
			"-n1":                           "n0/0:0,1",
			"-n2":                           "n0/0:0,1 n1/0:0,1",
			"-n3":                           "n0/0:0,1 n0/1:0,1 n1/0:0,1",
			"-N1":                           "n0/0:0,1 n0/1:0,1",
			"--ntasks-per-node 1":           "n0/0:0,1 n1/0:0,1",
			"-n2 --ntasks-per-node=2":       "n0/0:0,1 n0/1:0,1",
			"-w n1":                         "n0/0:0,1 n0/1:0,1 n1/0:0,1 n1/1:0,1",
			"--nodes=1 --ntasks=1 -w n1.a":  "n1/0:0,1",
			"-n1 -w n[0-1]":                 "n0/0:0,1",
			"-n1 -x n0":                     "n1/0:0,1",
			"-r1 -N1 -n1":                   "n1/0:0,1",
			"-m cyclic -n3":                 "n0/0:0,1 n1/0:0,1 n0/1:0,1",
			"-n1 -G1":                       "n0/0:0",
			"-n2 --gres=none":               "n0/0: n1/0:",
			"--gpus-per-task=1":             "n0/0:0 n0/1:1 n1/0:0 n1/1:1",
			"-N1 --gpu-bind=map_gpu:1,0":    "n0/0:1 n0/1:0",
			"-N1 --gpu-bind=mask_gpu:0x2*2": "n0/0:1 n0/1:1",
			"-N1 -n3 --gpu-bind=single:2":   "n0/0:0 n0/1:0 n0/2:1",
			"-N3 -n3":                       "error: needs 3 nodes",
			"-N1 -w n[0-1]":                 "error: more nodes",
			"-w n2":                         "error: n2 is not one of this job's nodes, n[0-1]",
			"--gres=gpu:4":                  "error: needs 4 GPUs",
			"--gpu-bind=map_gpu:2":          "error: bound to GPU 2",
			"--mpi=pmix":                    "error: mpirun",
			"--pty":                         "error: no terminal",
			"--jobid=1":                     "error: not this job",
			"--frobnicate":                  "error: not an option",
			"-n1 a : -n1":                   "error: colon",
		},
		"-N2 -n4 --gpus-per-task=1": {
			"":                      "n0/0:0 n0/1:1 n1/0:0 n1/1:1",
			"-n3":                   "n0/0:0 n0/1:1 n1/0:0",
			"--gpu-bind=none":       "n0/0:0,1 n0/1:0,1 n1/0:0,1 n1/1:0,1",
			"-n2 --gpus-per-task=2": "n0/0:0,1 n1/0:0,1",
			"-n2 --gres=none":       "n0/0: n1/0:",
		},
		"-N2": {"": "n0/0: n1/0:", "-N1": "n0/0:", "-G1": "error: the job has 0"},
	} {
		for line, want := range steps {
			tasks, err := start(scriptEnv(t, job), line, new([]Hold))
			expect(t, job+" srun "+line, show(tasks), err, want)
		}
	}
}

func TestStepsThatRunAtOnceGetGPUsAndCoresOfTheirOwn(t *testing.T) {
	for job, steps := range map[string][][2]string{
		"-N2 -n4 --gres=gpu:2": {
			{"-n1 -G1", "n0/0:0"}, {"-n1 -G1", "n1/0:0"}, {"-n1 -G2", ""}, {"-n1 -G1 -w n1", "n1/0:1"}, {"-n1 -G1 -w n1", ""}, {"-n1 -G1", "n0/0:1"},
			{"-n1 -G1", ""}, {"-n1 -G1 --overlap", "n0/0:0"}, {"-n2", "n0/0:0,1 n1/0:0,1"},
		},
		"-N1 -n2 -c3":    {{"-n1 --exclusive", "n0/0:"}, {"-n1 -c4", ""}, {"-n1 --exact", "n0/0:"}, {"-n1 --exact", ""}, {"-n1", "n0/0:"}},
		"-N2 --gres=gpu": {{"-N1", "n0/0:0"}, {"-N1", "n1/0:0"}},
	} {
		var running []Hold
		for _, step := range steps {
			tasks, err := start(scriptEnv(t, job), step[0], &running)
			expect(t, job+" srun "+step[0], show(tasks), err, step[1])
		}
	}
}

func TestATaskHasItsCallersVariablesAndItsOwn(t *testing.T) {
	caller := scriptEnv(t, "-N3 --ntasks-per-node=2 -J run", "A=1", "B=2")
	tasks, err := start(caller, "-N2 -w n[1-2]", new([]Hold))
	if err != nil {
		t.Fatal(err)
	}
	checkEnv(t, tasks[3].Env, `A=1 SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_NODEID=1 SLURM_GTIDS=2,3 SLURMD_NODENAME=n2 SLURM_NTASKS=4 SLURM_NNODES=2
		SLURM_JOB_NUM_NODES=3 SLURM_NODELIST=n[0-2] SLURM_STEP_NODELIST=n[1-2] SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_ID=4 SLURM_TASKS_PER_NODE=2(x2)`)
	expect(t, "a file", tasks[3].FileName("%x_%J_%3t_%N_%%_%q"), nil, "run_700.4_003_n2_%_%q")

	tasks, _ = start(caller, "--export=A,C=3", new([]Hold))
	checkEnv(t, tasks[0].Env, "A=1 B C=3 SLURM_JOB_ID=700")
	tasks, _ = start(scriptEnv(t, "--export=NONE", "A=1"), "", new([]Hold))
	checkEnv(t, tasks[0].Env, "A")
	tasks, _ = start(scriptEnv(t, "--export=NONE", "A=1"), "--export=ALL", new([]Hold))
	checkEnv(t, tasks[0].Env, "A=1")
}
