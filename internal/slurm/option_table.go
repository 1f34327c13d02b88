package slurm

import (
	"slices"
	"strings"
)

// Option is an option of sbatch or srun. It is honoured unless it has a reason to be ignored or refused.
type Option struct {
	Name, Short string
	Takes       Takes
	// Usage is set for those that a command's help lists.
	Usage            string
	ignored, refused string
}

// Takes says whether an option has a value.
type Takes int

// An OptionalValue must be attached, as in -K1 and --exclusive=user.
const (
	NoValue Takes = iota
	Value
	OptionalValue
)

// declare reads a list such as "N,nodes= exclusive? hold", where = marks a value and ? an optional one.
func declare(list string, like Option) (options []Option) {
	for word := range strings.FieldsSeq(list) {
		o := like
		if short, long, ok := strings.Cut(word, ","); ok {
			o.Short, word = short, long
		}
		o.Name = strings.TrimRight(word, "=?")
		o.Takes = map[string]Takes{"=": Value, "?": OptionalValue}[word[len(o.Name):]]
		options = append(options, o)
	}
	return options
}

func honoured(list, usage string) []Option { return declare(list, Option{Usage: usage}) }
func ignored(list, reason string) []Option { return declare(list, Option{ignored: reason}) }
func refused(list, reason string) []Option { return declare(list, Option{refused: reason}) }

const (
	noBinding    = "tasks are not bound to cores or memory"
	noEquivalent = "there is no equivalent here"
)

var commonOptions = slices.Concat(
	honoured("J,job-name=", "Name for SLURM_JOB_NAME, from which the job's own is made"),
	honoured("N,nodes=", "Workers"),
	honoured("n,ntasks=", "Tasks that srun starts, in all"),
	honoured("ntasks-per-node=", "Tasks that srun starts in each worker"),
	honoured("gres=", "GPUs for each worker, as gpu:N or gpu:MODEL:N"),
	honoured("gpus-per-node=", "GPUs for each worker, as N or MODEL:N"),
	honoured("gpus-per-task=", "GPUs for each task, which sees only its own"),
	honoured("G,gpus=", "GPUs in all, as in Slurm and unlike in run"),
	honoured("c,cpus-per-task=", "Cores for each task"),
	honoured("t,time=", "Time limit in Slurm's forms, where 30 is minutes and 10:30 is minutes and seconds"),
	honoured("ntasks-per-gpu= cpus-per-gpu= gpu-bind= m,distribution= D,chdir= export= Q,quiet v,verbose", ""),
	ignored("hint= B,extra-node-info= sockets-per-node= cores-per-socket= threads-per-core= ntasks-per-core= ntasks-per-socket= "+
		"S,core-spec= thread-spec= mem-bind= gres-flags=", noBinding),
	ignored("A,account= wckey= M,clusters= cluster-constraint=", "the namespace and the context say whose job it is"),
	ignored("q,qos= nice? priority= reservation=", "a PriorityClass orders the queue; see --priority"),
	ignored("p,partition= C,constraint= prefer=", "choose GPUs with --gpus-per-node MODEL:N or --gpu-memory, and nodes with --node-selector"),
	ignored("switches= contiguous spread-job segment=", "workers are placed close together; see --within"),
	ignored("L,licenses=", "nothing counts licences"),
	ignored("mail-type= mail-user=", "no mail is sent"),
	ignored("comment= extra= acctg-freq= profile= cpu-freq= gpu-freq= power= network= mcs-label= propagate? reboot delay-boot= "+
		"time-min= use-min-nodes s,oversubscribe k,no-kill? x11? resv-ports? oom-kill-step?", noEquivalent),
	refused("b,begin= deadline=", "a job cannot be tied to a time of day"),
	refused("bb= bbf=", "nothing stages files in or out; mount them with --volume"),
	refused("uid= gid=", "the image, or --restricted=UID, chooses the user"),
	refused("gpus-per-socket=", "the number of sockets is not known; write --gpus-per-node"),
	refused("tres-per-task= tres-bind=", "write --cpus-per-task, --gpus-per-task or --gpu-bind"),
	refused("container= container-id= container-image= container-name= container-mounts= container-workdir= container-env= "+
		"container-save= container-mount-home no-container-mount-home container-remap-root no-container-remap-root "+
		"container-writable container-readonly container-entrypoint no-container-entrypoint",
		"the whole script runs in the container that sbatch's --image and --volume describe"),
)

// BatchOptions are those of sbatch.
var BatchOptions = slices.Concat(commonOptions,
	honoured("mem=", "Memory for each worker in Slurm's units, where 64G is 64Gi and 512 is 512Mi"),
	honoured("a,array=", "One job for each index, given as SLURM_ARRAY_TASK_ID: 0-15, 1,3,5, or 0-49%4 for four at a time"),
	honoured("d,dependency=", "afterok:NAME or afterany:NAME, with names that --parsable prints"),
	honoured("wrap=", "Commands to run in place of a script"),
	honoured("parsable", "Print only the job's name"),
	honoured("mem-per-cpu= mem-per-gpu= mincpus= tmp= O,overcommit exclusive? signal= requeue no-requeue H,hold W,wait test-only "+
		"wait-all-nodes= ignore-pbs", ""),
	ignored("o,output= e,error= open-mode=", "output goes to the job's log; read it with 'kubectl gpujob logs'"),
	ignored("w,nodelist= x,exclude= F,nodefile= batch=", "choose nodes with --node-selector"),
	ignored("get-user-env? kill-on-invalid-dep= stepmgr", noEquivalent),
	refused("i,input=", "redirect the input in the script, with exec <FILE"),
	refused("export-file=", "pass variables with --env or --secret"),
)

// stepOptions are those of srun.
var stepOptions = slices.Concat(commonOptions,
	honoured("w,nodelist= x,exclude= r,relative= l,label u,unbuffered K,kill-on-bad-exit? W,wait= o,output= e,error= i,input= open-mode= "+
		"overlap exact exclusive? whole O,overcommit E,preserve-env mpi= cpu-bind= jobid= external-launcher V,version h,help", ""),
	ignored("accel-bind=", noBinding),
	ignored("mem= mem-per-cpu= mem-per-gpu= mincpus= tmp=", "steps share what their worker has"),
	ignored("X,disable-status quit-on-interrupt msg-timeout= slurmd-debug= T,threads= I,immediate? signal=", noEquivalent),
	refused("pty?", "a batch job has no terminal; use 'kubectl gpujob exec -it'"),
	refused("multi-prog het-group=", "all tasks of a step run one command; choose by SLURM_PROCID in it"),
	refused("prolog= epilog= task-prolog= task-epilog=", "run it as part of the command"),
	refused("bcast? bcast-exclude= send-libs? compress?", "files are not copied between workers; use --code or --volume"),
	refused("F,nodefile=", "write --nodelist"),
	refused("d,dependency= H,hold test-only Z,no-allocate", "srun only starts steps of this job, at once"),
)

// HonouredByStep lists the options that srun acts on.
func HonouredByStep() string {
	var names []string
	for _, o := range stepOptions {
		if o.ignored == "" && o.refused == "" {
			names = append(names, "--"+o.Name)
		}
	}
	return strings.Join(slices.Sorted(slices.Values(names)), " ")
}
