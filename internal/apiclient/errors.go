package apiclient

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsRefused reports whether the server turned a request down, so that it was not
// stored and would not be if repeated. After any other error a write may have landed.
func IsRefused(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		return false
	}
	switch code := int(status.Status().Code); code {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return false
	default:
		return code >= 400 && code < 500
	}
}

// IsOverQuota reports whether a ResourceQuota refused a request. Only the text tells.
func IsOverQuota(err error) bool {
	return apierrors.IsForbidden(err) &&
		(strings.Contains(err.Error(), "exceeded quota") || strings.Contains(err.Error(), "status unknown for quota"))
}

// IsGone reports whether a request failed because the object, as it was read, no longer exists.
func IsGone(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsConflict(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueInvalid) && strings.Contains(err.Error(), "metadata.uid")
}

// UnlessGone returns nil if err is nil or IsGone. Otherwise it says what was being done to which object.
func UnlessGone(err error, doing, name string) error {
	if err == nil || IsGone(err) {
		return nil
	}
	return fmt.Errorf("%s %s: %w", doing, name, err)
}
