package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// GPUJob runs one pod, or several that start together, on GPUs that gpujob picks.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=gj,categories=all
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.workers,statuspath=.status.activeWorkers
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="GPUs",type=integer,JSONPath=`.spec.gpus`
// +kubebuilder:printcolumn:name="Workers",type=integer,JSONPath=`.spec.workers`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Devices",type=string,JSONPath=`.status.devices`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Attempt",type=integer,JSONPath=`.status.attempt`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.message`,priority=1
type GPUJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What to run and on how many GPUs. gpujob never writes it.
	// +required
	Spec GPUJobSpec `json:"spec"`

	// What the job is doing, where, and why.
	// +optional
	Status GPUJobStatus `json:"status,omitzero"`
}

// GPUJobList is a list of GPUJobs.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type GPUJobList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUJob `json:"items"`
}

// GPUJobSpec says what to run. A change to gpus, workers, gpuSelector, topology, code,
// template, roles or remoteShell replaces all workers once the new ones can start; no other field does.
//
// +kubebuilder:validation:XValidation:rule="!has(self.workers) || !has(self.gpus) || self.workers * self.gpus <= 4096",message="workers times gpus must be at most 4096",fieldPath=".workers"
// +kubebuilder:validation:XValidation:rule="!has(self.roles) || self.workers + self.roles.map(r, r.workers).sum() <= 512",message="the workers of the job and of its roles must sum to at most 512",fieldPath=".roles"
// +kubebuilder:validation:XValidation:rule="!has(self.roles) || self.workers * self.gpus + self.roles.map(r, r.workers * r.gpus).sum() <= 4096",message="the GPUs of the job and of its roles must sum to at most 4096",fieldPath=".roles"
// +kubebuilder:validation:XValidation:rule="!has(oldSelf.cancel) || !oldSelf.cancel || (has(self.cancel) && self.cancel)",message="a cancelled job cannot be taken up again; submit a new one",fieldPath=".cancel"
type GPUJobSpec struct {
	// Whole GPUs for each worker, all on that worker's node. With 0 it may run on any node.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=32
	GPUs int32 `json:"gpus"`

	// The pod that each worker runs, as in a Job; see `kubectl explain pod.spec`.
	// The container that asks for nvidia.com/gpu gets the GPUs, or else the first.
	// +required
	Template corev1.PodTemplateSpec `json:"template"`

	// The digest of a snapshot that `kubectl gpujob run --code DIR` has stored. It is
	// unpacked in /gpujob/code, where the GPU container then starts.
	// +optional
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{40}$`
	Code string `json:"code,omitempty"`

	// How many pods run. All of them start or none does.
	// +optional
	// +default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=512
	Workers int32 `json:"workers,omitempty"`

	// Which GPUs will do. The workers' GPUs are always of one model; a role's may be of another.
	// +optional
	GPUSelector *GPUSelector `json:"gpuSelector,omitempty"`

	// More pods, which start together with the workers and are stopped when the job
	// ends. The top-level workers decide the outcome, and any pod's failure restarts the job.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=8
	Roles []Role `json:"roles,omitempty"`

	// Lets the job's pods run commands in each other, for mpirun, DeepSpeed's launcher and srun.
	// +optional
	RemoteShell bool `json:"remoteShell,omitempty"`

	// Which top-level workers must exit 0 for the job to succeed: All, the default,
	// or Leader, which is rank 0 alone. The other pods are then stopped.
	// +optional
	SuccessPolicy SuccessPolicy `json:"successPolicy,omitempty"`

	// Exit codes that restart the job without spending a retry, or end it at once.
	// +optional
	ExitCodes *ExitCodes `json:"exitCodes,omitempty"`

	// If no pod has printed anything for this long, the attempt ends as Stalled and spends a retry.
	// With it, a template that sets no terminationGracePeriodSeconds gets 15.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	StallTimeoutSeconds *int32 `json:"stallTimeoutSeconds,omitempty"`

	// How close together the workers with GPUs must be. Without it they are as close as the free nodes allow.
	// +optional
	Topology *Topology `json:"topology,omitempty"`

	// The PriorityClass that orders the job in the queue and lets it preempt
	// jobs of lower priority. Defaults to the template's. A raise protects a
	// running job at once, and a lower class waits for its next attempt.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	PriorityClassName string `json:"priorityClassName,omitempty"`

	// Jobs or arrays in this namespace that must succeed before this one first starts.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	After []string `json:"after,omitempty"`

	// Jobs or arrays in this namespace that must end, in any way, before this one first starts.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	AfterAny []string `json:"afterAny,omitempty"`

	// The indices of the array that the label gpujob.dev/array names, such as 0-49
	// or 1,3,5. With %4 after them, at most four of its jobs run at a time.
	// +optional
	// +kubebuilder:validation:MaxLength=131072
	// +kubebuilder:validation:Pattern=`^[0-9]+(-[0-9]+(:[0-9]+)?)?(,[0-9]+(-[0-9]+(:[0-9]+)?)?)*(%[1-9][0-9]*)?$`
	Array string `json:"array,omitempty"`

	// Stops the workers, with their full grace period, and frees the GPUs until
	// it is set to false again.
	// +optional
	Suspend bool `json:"suspend,omitempty"`

	// Ends the job as Failed with the reason Cancelled, and keeps its record.
	// It cannot be undone.
	// +optional
	Cancel bool `json:"cancel,omitempty"`

	// Retries after the job's own failures; 0 by default. Edits, suspension,
	// preemption, reclaim, drains, lost nodes and failed GPUs do not count.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	BackoffLimit int32 `json:"backoffLimit,omitempty"`

	// How long the job may hold GPUs, summed over attempts; past it the job
	// fails. A limit lets the job start early in gaps that it fits. A GPUQuota
	// may set a default and a maximum.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	TimeLimitSeconds *int32 `json:"timeLimitSeconds,omitempty"`

	// How long workers may take from getting GPUs to all running; past it the
	// attempt has failed. Attempts that ended as CannotStart count too. 1800 by default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	StartTimeoutSeconds *int32 `json:"startTimeoutSeconds,omitempty"`

	// Deletes the job and its pods this long after it has finished.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	TTLSecondsAfterFinished *int32 `json:"ttlSecondsAfterFinished,omitempty"`

	// DecodeFailure is the text of DecodeError, and is never stored or sent. It is
	// exported because equality.Semantic.DeepEqual panics on an unexported field.
	DecodeFailure string `json:"-"`
}

// RoleMain is the role of the top-level workers.
const RoleMain = "main"

// Role is a set of like pods beside a job's top-level workers.
type Role struct {
	// Names the role in the label gpujob.dev/role and the variable GPUJOB_<NAME>_ADDR.
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z]([-a-z0-9]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self != 'main'",message="main is the role of the top-level workers; choose another name"
	Name string `json:"name"`

	// How many pods it has.
	// +optional
	// +default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=511
	Workers int32 `json:"workers,omitempty"`

	// Whole GPUs for each of them. With 0 they may run on any node.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=32
	GPUs int32 `json:"gpus"`

	// Which GPUs will do for this role. The job's own selector does not apply to it.
	// +optional
	GPUSelector *GPUSelector `json:"gpuSelector,omitempty"`

	// The pod that each runs. If it is absent or empty, the job's template is used.
	// +optional
	Template *corev1.PodTemplateSpec `json:"template,omitempty"`
}

// SuccessPolicy says which of the top-level workers decide that a job has succeeded.
// +kubebuilder:validation:Enum=All;Leader
type SuccessPolicy string

// The success policies.
const (
	SuccessPolicyAll    SuccessPolicy = "All"
	SuccessPolicyLeader SuccessPolicy = "Leader"
)

// ExitCodes gives a meaning to the exit code of the pod that fails first.
//
// +kubebuilder:validation:XValidation:rule="!has(self.retry) || !has(self.fail) || !sets.intersects(self.retry, self.fail)",message="an exit code cannot be in both retry and fail"
type ExitCodes struct {
	// These restart the job and spend no retry.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=255
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=255
	Retry []int32 `json:"retry,omitempty"`

	// These end the job as Failed, whatever is left of backoffLimit.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=255
	// +kubebuilder:validation:items:Minimum=1
	// +kubebuilder:validation:items:Maximum=255
	Fail []int32 `json:"fail,omitempty"`
}

// Topology says how close together a job's workers must be.
type Topology struct {
	// All workers with GPUs run in one domain of this level: nvlink, leaf, spine, zone, or the
	// key of a node label. A node that lacks the label is a domain of its own.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Within string `json:"within,omitempty"`
}

// GPUSelector narrows the GPUs that a job accepts. All of its fields must hold.
type GPUSelector struct {
	// Any of these models. A name matches whole words of the model, in any
	// case: H100 and a100-sxm4 work, and A10 does not match an A100.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	// +kubebuilder:validation:items:MaxLength=64
	// +kubebuilder:validation:items:Pattern=`[A-Za-z0-9]`
	Models []string `json:"models,omitempty"`

	// hack/crd keeps a value past the limits of internal/quantity from reaching the rule below.

	// The least memory of each GPU, as sold: 80Gi matches an "80 GB" card,
	// which reports a little less.
	// +optional
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1048576 : quantity(self).compareTo(quantity('1Mi')) >= 0",message="must be a size with a unit, such as 80Gi"
	MinMemory *resource.Quantity `json:"minMemory,omitempty"`

	// Every pair of a worker's GPUs must be joined by NVLink.
	// +optional
	NVLink bool `json:"nvlink,omitempty"`
}
