// Package v1alpha1 defines GPUJob and GPUQuota. Everything here is promised: a
// field, label or reason that has been released keeps its name and meaning.
//
// +k8s:deepcopy-gen=package
// +groupName=gpujob.dev
// +groupGoName=GPUJob
package v1alpha1
