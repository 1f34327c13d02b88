//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gpujob/gpujob/internal/podset"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// idle is a script that runs until it is told to stop, and then exits 0.
const idle = "trap 'exit 0' TERM; sleep 3600 & wait"

// user is one test's namespace and the things that it does there.
type user struct {
	t         *testing.T
	namespace string
}

// newUser makes a namespace. When the test ends it deletes the jobs, checks that they leave nothing,
// and waits for any other pods to go.
func newUser(t *testing.T) *user {
	t.Helper()
	created, err := kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-"}}, metav1.CreateOptions{})
	must(t, err)
	u := &user{t: t, namespace: created.Name}
	t.Cleanup(func() {
		if t.Failed() {
			u.dump()
		}
		defer kubectl(t, "delete", "namespace", u.namespace, "--wait=false")
		u.kubectl("delete", "gpujobs", "--all")
		u.awaitNothingLeft()
		u.deleteOtherPods()
	})
	eventually(t, "the namespace's account", func() error {
		_, err := kube.CoreV1().ServiceAccounts(u.namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return u
}

// newSoleUser is newUser for a test that disturbs the cluster, which must be whole again when it ends.
func newSoleUser(t *testing.T) *user {
	t.Helper()
	t.Cleanup(func() { awaitWholeCluster(t) })
	return newUser(t)
}

func (u *user) dump() {
	for _, args := range [][]string{
		{"get", "gpujobs", "-n", u.namespace, "-o", `jsonpath={range .items[*]}{.metadata.name}: {.status}{"\n"}{end}`},
		{"get", "nodes,pods,resourceclaims,events", "-n", u.namespace, "-o", "wide"},
		{"logs", "-n", u.namespace, "-l", v1alpha1.LabelJobUID, "--prefix", "--tail=30"},
		{"get", "pods", "-n", systemNamespace, "-o", "wide"},
		{"logs", "-n", systemNamespace, "-l", "app.kubernetes.io/name", "--prefix", "--tail=20"},
	} {
		p := command(u.t, "kubectl", args...)
		p.wait()
		u.t.Log(p)
	}
}

func (u *user) awaitNothingLeft() {
	u.t.Helper()
	u.awaitNo("pods,resourceclaims,services", "-l", v1alpha1.LabelJobUID)
}

// awaitNo takes the arguments of kubectl get.
func (u *user) awaitNo(args ...string) {
	u.t.Helper()
	eventually(u.t, args[0]+" to go", func() error {
		if left := u.kubectl(append([]string{"get", "-o", "name"}, args...)...); left != "" {
			return fmt.Errorf("left: %s", left)
		}
		return nil
	})
}

func (u *user) kubectl(args ...string) string {
	u.t.Helper()
	return kubectl(u.t, append([]string{"-n", u.namespace}, args...)...)
}

func (u *user) apply(manifest string) {
	u.t.Helper()
	command(u.t, "kubectl", "apply", "-n", u.namespace, "-f", "-").withInput(manifest).exits(0)
}

// gpujob prepares a command of the plugin, which kubectl finds on PATH.
func (u *user) gpujob(args ...string) *process {
	return command(u.t, "kubectl", append([]string{"gpujob", "-n", u.namespace}, args...)...)
}

// option changes the spec that submit starts from: one GPU and one container.
type option func(*v1alpha1.GPUJobSpec)

func sized(workers, gpus int32) option {
	return func(spec *v1alpha1.GPUJobSpec) { spec.Workers, spec.GPUs = workers, gpus }
}

func inEachTemplate(edit func(*corev1.PodTemplateSpec)) option {
	return func(spec *v1alpha1.GPUJobSpec) {
		*spec = podset.EditTemplates(&v1alpha1.GPUJob{Spec: *spec}, edit).Spec
	}
}

func on(node string) option {
	return func(spec *v1alpha1.GPUJobSpec) {
		spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
}

func mounting(hostPath, path string) option {
	return func(spec *v1alpha1.GPUJobSpec) { mount(&spec.Template.Spec, hostPath, path) }
}

func mount(pod *corev1.PodSpec, hostPath, path string) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "host", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: hostPath, Type: ptr.To(corev1.HostPathDirectoryOrCreate)},
	}})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, corev1.VolumeMount{Name: "host", MountPath: path})
}

func shell(name, script string) corev1.Container {
	return corev1.Container{Name: name, Image: image, Command: []string{"bash", "-c", script}}
}

func (u *user) submit(name, script string, options ...option) {
	u.t.Helper()
	job := &v1alpha1.GPUJob{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.GPUJobSpec{GPUs: 1}}
	job.Spec.Template.Spec.Containers = []corev1.Container{shell("main", script)}
	u.create(job, options...)
}

func (u *user) create(job *v1alpha1.GPUJob, options ...option) {
	u.t.Helper()
	for _, change := range options {
		change(&job.Spec)
	}
	_, err := jobs.GPUJobV1alpha1().GPUJobs(u.namespace).Create(ctx, job, metav1.CreateOptions{})
	must(u.t, err)
}

// await returns the job once its status answers its spec and passes the check.
func (u *user) await(name, what string, check func(*v1alpha1.GPUJobStatus) bool) (job *v1alpha1.GPUJob) {
	u.t.Helper()
	eventually(u.t, name+" to "+what, func() (err error) {
		if job, err = jobs.GPUJobV1alpha1().GPUJobs(u.namespace).Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		if job.Status.ObservedGeneration == job.Generation && check(&job.Status) {
			return nil
		}
		status, _ := json.Marshal(job.Status)
		if job.Status.Phase.Finished() {
			u.t.Fatalf("%s has ended, and was to %s: %s", name, what, status)
		}
		return fmt.Errorf("its status is %s", status)
	})
	return job
}

func (u *user) awaitPhase(name string, phase v1alpha1.Phase) *v1alpha1.GPUJob {
	u.t.Helper()
	return u.await(name, "be "+string(phase), func(s *v1alpha1.GPUJobStatus) bool { return s.Phase == phase })
}

func (u *user) awaitRunning(name string) *v1alpha1.GPUJob {
	u.t.Helper()
	return u.awaitPhase(name, v1alpha1.PhaseRunning)
}

// awaitMessage waits for a job in the phase to explain itself with these words.
func (u *user) awaitMessage(name string, phase v1alpha1.Phase, words ...string) *v1alpha1.GPUJob {
	u.t.Helper()
	return u.await(name, fmt.Sprintf("be %s and say %q", phase, words), func(s *v1alpha1.GPUJobStatus) bool {
		return s.Phase == phase && s.Reason != "" && contains(s.Message, words...) == nil
	})
}

// awaitRestart waits for a later attempt to run, and checks that the earlier one ended for the reason and cost no retry.
func (u *user) awaitRestart(before *v1alpha1.GPUJob, reason string) *v1alpha1.GPUJob {
	u.t.Helper()
	after := u.await(before.Name, "run again", func(s *v1alpha1.GPUJobStatus) bool {
		return s.Phase == v1alpha1.PhaseRunning && s.Attempt > before.Status.Attempt
	})
	if ended := u.record(after, before.Status.Attempt); ended.Reason != reason || after.Status.Failures != before.Status.Failures {
		u.t.Fatalf("the attempt ended as %s (%s) and failures is %d; want %s and no retry spent", ended.Reason, ended.Message, after.Status.Failures, reason)
	}
	u.checkGPUs(after)
	return after
}

func (u *user) record(job *v1alpha1.GPUJob, attempt int32) v1alpha1.AttemptRecord {
	u.t.Helper()
	i := slices.IndexFunc(job.Status.History, func(r v1alpha1.AttemptRecord) bool { return r.Attempt == attempt })
	if i < 0 {
		u.t.Fatalf("attempt %d is not in the history of %s: %+v", attempt, job.Name, job.Status.History)
	}
	return job.Status.History[i]
}

// checkUndisturbed checks that a job still runs in the pods that it had. They never restart a container.
func (u *user) checkUndisturbed(before *v1alpha1.GPUJob) {
	u.t.Helper()
	now := u.awaitRunning(before.Name)
	if now.Status.Attempt != before.Status.Attempt {
		u.t.Fatalf("%s was restarted: %+v", now.Name, now.Status.History)
	}
	u.checkGPUs(before)
}

// checkGPUs checks from inside each worker that it can open the GPUs in the status, and has no others.
func (u *user) checkGPUs(job *v1alpha1.GPUJob) {
	u.t.Helper()
	if got := len(job.Status.Workers); got != int(podset.Count(job)) {
		u.t.Fatalf("%s has %d workers in its status, want %d", job.Name, got, podset.Count(job))
	}
	for _, worker := range job.Status.Workers {
		out := u.kubectl("exec", worker.Pod, "--", "sh", "-c", "nvidia-smi -L; ls /dev")
		asked := podset.SetOf(job, worker.Rank).GPUs
		got, want, files := uuidsIn(out), uuidsOf(worker), deviceFilesIn(out)
		if !slices.Equal(got, want) || len(want) != int(asked) || len(files) != len(want) {
			u.t.Fatalf("rank %d of %s asked for %d GPUs and was given %v, but sees %v and %v", worker.Rank, job.Name, asked, want, got, files)
		}
	}
}

// awaitLog waits for the pod's log to hold all that is wanted, and returns it.
func (u *user) awaitLog(pod string, wanted ...string) (log string) {
	u.t.Helper()
	eventually(u.t, "the log of "+pod, func() error {
		data, err := kube.CoreV1().Pods(u.namespace).GetLogs(pod, &corev1.PodLogOptions{}).DoRaw(ctx)
		if log = string(data); err != nil {
			return err
		}
		return contains(log, wanted...)
	})
	return log
}

func uuidsIn(text string) []string {
	return slices.Sorted(slices.Values(regexp.MustCompile(`GPU-[0-9a-f-]{36}`).FindAllString(text, -1)))
}

func deviceFilesIn(text string) []string {
	return regexp.MustCompile(`\bnvidia\d+\b`).FindAllString(text, -1)
}

func uuidsOf(worker v1alpha1.WorkerStatus) []string {
	var uuids []string
	for _, device := range worker.Devices {
		uuids = append(uuids, device.UUID)
	}
	slices.Sort(uuids)
	return uuids
}

// lineWith returns the first line that holds the word.
func lineWith(text, word string) string {
	for line := range strings.Lines(text) {
		if strings.Contains(line, word) {
			return line
		}
	}
	return ""
}
