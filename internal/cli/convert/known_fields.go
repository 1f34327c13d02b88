package convert

import "regexp"

const (
	runPolicyFields = `runPolicy\.(cleanPodPolicy|managedBy|schedulingPolicy\.(minAvailable|minResources|queue|scheduleTimeoutSeconds))`
	jobSetFields    = `managedBy|failurePolicy\.(rules|restartStrategy)|volumeClaimPolicies\.retentionPolicy`
	runtimeFields   = `podGroupPolicy|mlPolicy\.torch\.(elasticPolicy|envInjection)|template\.metadata|template\.spec\.(` + jobSetFields + `)`
	claimFields     = `devices\.(config|constraints|requests\.(firstAvailable\.name|(exactly\.|firstAvailable\.)?(adminAccess|capacity|tolerations)))`
)

// knownFields has, by kind, the fields that exist and are not carried over. A batch/v1 Job and a Pod
// are decoded into their own types, which lack none, so Job is Volcano's.
var knownFields = map[string]*regexp.Regexp{
	"PyTorchJob":             inSpec(runPolicyFields + `|elasticPolicy\.(minReplicas|maxReplicas|metrics|rdzvConf|standalone)`),
	"MPIJob":                 inSpec(runPolicyFields + `|cleanPodPolicy|mainContainer`),
	"JobSet":                 inSpec(jobSetFields),
	"TrainJob":               inSpec(`labels|annotations|managedBy|runtimePatches\.trainingRuntimeSpec\.template\.metadata`),
	"TrainingRuntime":        inSpec(runtimeFields),
	"ClusterTrainingRuntime": inSpec(runtimeFields),
	"ResourceClaim":          inSpec(claimFields),
	"ResourceClaimTemplate":  inSpec(`metadata|spec\.` + claimFields),
	"Job": inSpec(`queue|minSuccess|networkTopology|runningEstimate|(tasks\.)?policies\.timeout|` +
		`tasks\.(dependsOn|maxRetry|minAvailable|partitionPolicy|topologyPolicy)`),
	"RayJob": inSpec(`deletionPolicy|deletionStrategy|managedBy|preRunningDeadlineSeconds|submitterConfig|rayClusterSpec\.(` +
		`authOptions|autoscalerOptions|gcsFaultToleranceOptions|headServiceAnnotations|managedBy|suspend|upgradeStrategy|` +
		`headGroupSpec\.(enableIngress|headService|replicas|serviceType)|workerGroupSpecs\.(idleTimeoutSeconds|scaleStrategy))`),
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

func inSpec(fields string) *regexp.Regexp { return regexp.MustCompile(`^spec\.(` + fields + `)$`) }

// isKnownField tells a field that is left out from one that may be misspelt.
func (s *source) isKnownField(path string) bool {
	known := knownFields[s.GetKind()]
	return known != nil && !s.builtIn() && known.MatchString(listIndex.ReplaceAllString(path, ""))
}
