package quantity

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
)

func TestParseThePatternAndTheScanAgreeOnTheLimits(t *testing.T) {
	pattern := regexp.MustCompile(Pattern)
	for text, within := range map[string]bool{
		"0": true, "500m": true, "1.5Gi": true, "+.5": true, "129e6": true, "1E": true, "1Ei": true, "1e99": true, "1E-99": true,
		strings.Repeat("9", 64): true, strings.Repeat("9", 62) + "Gi": true,
		strings.Repeat("9", 65): false, strings.Repeat("9", 63) + "Gi": false, "0." + strings.Repeat("0", 1<<20): false,
		"1e100": false, "1E+100": false, "1e-999999999": false, "1e999999999": false, "-.1e-999999999": false, "1e4294967296": false,
	} {
		got, err := Parse(text)
		if within && (err != nil || !got.Equal(resource.MustParse(text))) || !within && !errors.Is(err, ErrLimit) {
			t.Errorf("%.70s: Parse gave %v", text, err)
		}
		if allowed := len(text) <= MaxLength && pattern.MatchString(text); allowed != within {
			t.Errorf("%.70s: the schema allows it: %t", text, allowed)
		}
		for _, data := range []string{text, `{"cpu":` + text + `}`, `{"cpu":"` + text + `"}`, "\"\u00a0" + text + ` "`} {
			if MayExceedLimits([]byte(data)) == within {
				t.Errorf("%.70s: MayExceedLimits gave %t", data, within)
			}
		}
	}
}

func TestErrorsNameTheValueAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"16GB":                  `"16GB" is not a quantity: write 16G or 16Gi`,
		"16 GiB":                `"16 GiB" is not a quantity: write 16Gi`,
		"4KB":                   `"4KB" is not a quantity: write 4k or 4Ki`,
		"lots":                  `"lots" is not a quantity: write it like 4, 500m, 16G or 16Gi`,
		"1e-300":                `the exponent of "1e-300" is past a quantity's limit of 2 digits`,
		strings.Repeat("1", 99): `"11111111111111111111"... has 99 characters, past a quantity's limit of 64`,
	} {
		if _, err := Parse(text); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestImageDigestsAndUIDsStayOnTheFastPath(t *testing.T) {
	data := `{"image":"train@sha256:` + strings.Repeat("3e1234ab", 8) + `","uid":"123e4567-e89b-12d3-a456-426614174000","args":["--lr=1e-4"]}`
	if MayExceedLimits([]byte(data)) {
		t.Errorf("%s would be checked field by field", data)
	}
}
