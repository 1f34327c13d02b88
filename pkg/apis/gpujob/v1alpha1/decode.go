package v1alpha1

import (
	stdjson "encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/gpujob/gpujob/internal/quantity"
)

// UnmarshalJSON never fails on a spec that the schema let through. The schema
// allows values that Go cannot hold, such as a probe port of 99999999999, and
// one such job would otherwise fail every list and watch of all the others.
// The fields that can be read are; DecodeError tells of the rest.
func (s *GPUJobSpec) UnmarshalJSON(data []byte) error {
	*s = GPUJobSpec{}
	cause := (*plainSpec)(s).decode(data)
	if cause == nil {
		return nil
	}

	var fields map[string]stdjson.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return cause
	}
	*s = GPUJobSpec{}
	for name, value := range fields {
		field, err := json.Marshal(map[string]stdjson.RawMessage{name: value})
		if err != nil {
			return err
		}
		var trial plainSpec
		if trial.decode(field) != nil {
			continue
		}
		if err := json.Unmarshal(field, (*plainSpec)(s)); err != nil {
			return err
		}
	}
	s.DecodeFailure = cause.Error()
	return nil
}

// plainSpec is a GPUJobSpec without its UnmarshalJSON.
type plainSpec GPUJobSpec

// decode refuses a quantity that would take minutes to parse or add. The schema
// refuses it too, but does not check again what is already stored.
func (s *plainSpec) decode(data []byte) error {
	if quantity.MayExceedLimits(data) {
		if err := quantity.CheckJSON(data, s); err != nil {
			return err
		}
	}
	err := json.Unmarshal(data, s)
	// A role's empty template means the job's. It would be written back with null for its containers, which the schema refuses.
	for i, role := range s.Roles {
		if role.Template != nil && len(role.Template.Spec.Containers) == 0 {
			s.Roles[i].Template = nil
		}
	}
	return err
}

// DecodeError says why part of the stored spec could not be read, or is nil.
// A job with such an error must be patched, not updated: the part is missing.
func (s *GPUJobSpec) DecodeError() error {
	if s.DecodeFailure == "" {
		return nil
	}
	return errors.New(s.DecodeFailure)
}
