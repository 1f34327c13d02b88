package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpujob/gpujob/internal/cli/parse"
	"github.com/gpujob/gpujob/pkg/apis/gpujob/v1alpha1"
)

// This file has the jobFlags that say when an attempt has succeeded or failed.

var successPolicies = []string{string(v1alpha1.SuccessPolicyAll), string(v1alpha1.SuccessPolicyLeader)}

func (f *jobFlags) setOutcome(spec *v1alpha1.GPUJobSpec) error {
	return errors.Join(f.setSuccessPolicy(spec), f.setExitCodes(spec),
		setOptional(f, "stall-timeout", f.stallTimeout, &spec.StallTimeoutSeconds, parseStallTimeout))
}

func (f *jobFlags) setSuccessPolicy(spec *v1alpha1.GPUJobSpec) error {
	if !f.given("success-policy") {
		return nil
	}
	if spec.SuccessPolicy = ""; f.successPolicy == "" {
		return nil
	}
	i := slices.IndexFunc(successPolicies, func(policy string) bool { return strings.EqualFold(policy, f.successPolicy) })
	if i < 0 {
		return fmt.Errorf("--success-policy is All, for every worker, or Leader, for rank 0 alone, not %q", f.successPolicy)
	}
	spec.SuccessPolicy = v1alpha1.SuccessPolicy(successPolicies[i])
	return nil
}

func (f *jobFlags) setExitCodes(spec *v1alpha1.GPUJobSpec) error {
	var codes v1alpha1.ExitCodes
	if spec.ExitCodes != nil {
		codes = *spec.ExitCodes
	}
	if err := errors.Join(f.setCodes("retry-on", f.retryOn, &codes.Retry), f.setCodes("fail-on", f.failOn, &codes.Fail)); err != nil {
		return err
	}
	for _, code := range codes.Retry {
		if slices.Contains(codes.Fail, code) {
			return fmt.Errorf("the exit code %d cannot be in both --retry-on and --fail-on", code)
		}
	}
	if spec.ExitCodes = nil; len(codes.Retry)+len(codes.Fail) > 0 {
		spec.ExitCodes = &codes
	}
	return nil
}

func (f *jobFlags) setCodes(flag string, typed []string, field *[]int32) error {
	if !f.given(flag) {
		return nil
	}
	var codes []int32
	for _, text := range nonEmpty(typed) {
		first, last, isRange := strings.Cut(text, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.ParseUint(strings.TrimSpace(first), 10, 8)
		to, toErr := strconv.ParseUint(strings.TrimSpace(last), 10, 8)
		if fromErr != nil || toErr != nil || from < 1 || to < from {
			return fmt.Errorf("--%s takes exit codes from 1 to 255, as in 75 or 2,64-78, not %q; a signal is 128 plus its number", flag, text)
		}
		for code := from; code <= to; code++ {
			codes = append(codes, int32(code))
		}
	}
	slices.Sort(codes)
	*field = slices.Compact(codes)
	return nil
}

func parseStallTimeout(text string) (int32, error) {
	timeout, err := parse.Seconds(text)
	if err == nil && timeout == 0 {
		err = errors.New("0 would stop the job at once; a job without --stall-timeout may be silent for any time")
	}
	return timeout, err
}
