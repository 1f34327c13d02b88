// Package quantity limits the Kubernetes quantities that users write, before
// they are parsed. Parsing 1e-999999999 or adding 1e999999999 computes a
// billion digits. The CRD, its decoder and the plugin share these limits.
package quantity

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	// MaxLength is the most characters in a quantity.
	MaxLength = 64
	// MaxExponentDigits is the most digits after its e or E.
	MaxExponentDigits = 2
)

var (
	// Pattern matches a well-formed quantity whose exponent is within the limit.
	Pattern = fmt.Sprintf(`^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,%d})?$`, MaxExponentDigits)
	// LongExponent finds an exponent past the limit.
	LongExponent = regexp.MustCompile(fmt.Sprintf(`[eE][+-]?[0-9]{%d}`, MaxExponentDigits+1))

	// ErrLimit is wrapped by the error for a quantity past a limit.
	ErrLimit = errors.New("past a quantity's limit")

	misspeltSize = regexp.MustCompile(`^(?i)(\d+(?:\.\d+)?) ?([kmgtpe])(i?)b?$`)
)

// Parse is resource.ParseQuantity within the limits, with errors that name the value.
func Parse(text string) (resource.Quantity, error) {
	text = strings.TrimSpace(text)
	switch {
	case len(text) > MaxLength:
		return resource.Quantity{}, fmt.Errorf("%.20q... has %d characters, %w of %d", text, len(text), ErrLimit, MaxLength)
	case LongExponent.MatchString(text):
		return resource.Quantity{}, fmt.Errorf("the exponent of %q is %w of %d digits", text, ErrLimit, MaxExponentDigits)
	}
	q, err := resource.ParseQuantity(text)
	if err != nil {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity: write %s", text, suggest(text))
	}
	return q, nil
}

func suggest(text string) string {
	m := misspeltSize.FindStringSubmatch(text)
	if m == nil {
		return "it like 4, 500m, 16G or 16Gi"
	}
	size := m[1] + strings.ToUpper(m[2])
	if m[3] != "" {
		return size + "i"
	}
	return strings.Replace(size, "K", "k", 1) + " or " + size + "i"
}
