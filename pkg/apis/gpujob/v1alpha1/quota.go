package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// QuotaName is the only name that a GPUQuota may have.
const QuotaName = "default"

// GPUQuota gives the team of its namespace a guarantee of GPUs, and caps.
//
// +genclient
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=gpuquotas,shortName=gq
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="a namespace has one GPUQuota, and its name must be default"
// +kubebuilder:printcolumn:name="Guaranteed",type=integer,JSONPath=`.status.guaranteed`
// +kubebuilder:printcolumn:name="Max",type=integer,JSONPath=`.spec.maxGPUs`
// +kubebuilder:printcolumn:name="Held",type=integer,JSONPath=`.status.held`
// +kubebuilder:printcolumn:name="Borrowed",type=integer,JSONPath=`.status.borrowed`
// +kubebuilder:printcolumn:name="Waiting",type=integer,JSONPath=`.status.waiting`
// +kubebuilder:printcolumn:name="Warning",type=string,JSONPath=`.status.warnings[0]`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type GPUQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// What the team is sure to get, and what it may not pass.
	// +optional
	Spec GPUQuotaSpec `json:"spec,omitzero"`

	// What the team holds and waits for.
	// +optional
	Status GPUQuotaStatus `json:"status,omitzero"`
}

// GPUQuotaList is a list of GPUQuotas.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
// +kubebuilder:object:root=true
type GPUQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []GPUQuota `json:"items"`
}

// GPUQuotaSpec has only optional fields. A new or lowered cap stops no running job.
//
// +kubebuilder:validation:XValidation:rule="!has(self.defaultTimeSeconds) || !has(self.maxTimeSeconds) || self.defaultTimeSeconds <= self.maxTimeSeconds",message="must be at most maxTimeSeconds",fieldPath=".defaultTimeSeconds"
type GPUQuotaSpec struct {
	// GPUs that the team gets back from other teams' borrowers. The entries add
	// up, and their sum is the team's weight in fair share.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=16
	Guaranteed []Guarantee `json:"guaranteed,omitempty"`

	// The most GPUs that the team's jobs hold at once, borrowed ones included.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxGPUs *int32 `json:"maxGPUs,omitempty"`

	// The same for each user. Jobs that name no user count as one user's.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	MaxGPUsPerUser *int32 `json:"maxGPUsPerUser,omitempty"`

	// A PriorityClass with a higher value counts as this.
	// +optional
	// +kubebuilder:validation:Minimum=-2147483648
	// +kubebuilder:validation:Maximum=2147483647
	MaxPriority *int32 `json:"maxPriority,omitempty"`

	// The time limit of a job that has none. Defaults to maxTimeSeconds.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	DefaultTimeSeconds *int32 `json:"defaultTimeSeconds,omitempty"`

	// A job with a longer time limit does not start.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	MaxTimeSeconds *int32 `json:"maxTimeSeconds,omitempty"`

	// A longer terminationGracePeriodSeconds counts as this.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	MaxGraceSeconds *int32 `json:"maxGraceSeconds,omitempty"`
}

// Guarantee is a number of GPUs, perhaps of one model.
type Guarantee struct {
	// How many GPUs.
	// +required
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	GPUs int32 `json:"gpus"`

	// The model, matched as in a job's gpuSelector. Without one, any.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Pattern=`[A-Za-z0-9]`
	Model string `json:"model,omitempty"`
}

// GPUQuotaStatus counts in GPUs.
type GPUQuotaStatus struct {
	// The metadata.generation that this status answers.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`

	// The sum of the guarantee's entries.
	// +optional
	Guaranteed int32 `json:"guaranteed"`

	// What the team's jobs hold.
	// +optional
	Held int32 `json:"held"`

	// The part of that which is held by jobs that can be reclaimed.
	// +optional
	Borrowed int32 `json:"borrowed"`

	// What the team's queued jobs ask for.
	// +optional
	Waiting int32 `json:"waiting"`

	// Why the cluster cannot keep the guarantee.
	// +optional
	// +listType=atomic
	Warnings []string `json:"warnings,omitempty"`
}
