package parse

import (
	"fmt"
	"strings"
	"testing"
)

// check takes each input to its printed value, or to "!" and words that its error must have.
func check(t *testing.T, cases map[string]string, read func(string) (any, error)) {
	t.Helper()
	for input, want := range cases {
		got, err := read(input)
		if words, refused := strings.CutPrefix(want, "!"); refused {
			if err == nil || !strings.Contains(err.Error(), words) {
				t.Errorf("%q: got %v, %v; want an error with %q", input, got, err, words)
			}
		} else if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v, %v; want %s", input, got, err, want)
		}
	}
}

func TestTimesAreReadAsTypedAndAmbiguousOnesRefused(t *testing.T) {
	check(t, map[string]string{
		"4h": "14400", "90m": "5400", "2d": "172800", "1w": "604800", "30s": "30", "0": "0",
		"1d12h": "129600", "1h 30m": "5400", " 4 Hours ": "14400", "90min": "5400", "1.5h": "5400", "1.1h": "3960", "0.2s": "1",
		"1-12:00:00": "129600", "1-12": "129600", "0-00:30": "1800", "48:00:00": "172800", "00:00:05": "5",
		"30": "!30s, 30m or 30h", "10:30": "!10h30m or 10m30s", "1:75:00": "!59", "1h30": "!not a length", "": "!not a length",
		"-1h": "!not a length", "1,5h": "!not a length", "4x": "!not a length", "99999d": "!68 years",
		strings.Repeat("9", 400) + "s": "!68 years",
	}, func(s string) (any, error) { return Seconds(s) })
}

func TestGPUsAreACountWithOptionalModels(t *testing.T) {
	check(t, map[string]string{
		"8": "8 []", "H100:8": "8 [H100]", "a100-sxm4:2": "2 [a100-sxm4]", "H100, A100:4": "4 [H100 A100]", "H100|A100:4": "4 [H100 A100]",
		"gpu:h100:8": "8 [h100]", "gpu:2": "2 []", "8xH100": "8 [H100]", "4090:2": "2 [4090]", "RTX 4090:1": "1 [RTX 4090]",
		"H100": "!does not end in one count", "8:H100": "!write H100:8", "H100:4,A100:4": "!one count", ":8": "!empty model",
		"any:2": "2 []", "H100,ANY:2": "2 []", "0": "0 []", "H100:0": "!write 0", "-1": "!0 to 32", "33": "!--workers", "0.5": "!whole number", "": "!count",
	}, func(s string) (any, error) {
		count, models, err := GPUs(s)
		return fmt.Sprint(count, " ", models), err
	})
}

func TestSizesNeedAUnitAndAreNeverThousandthsOfAByte(t *testing.T) {
	check(t, map[string]string{
		"64G": "64G", "64g": "64G", "64GB": "64G", "64 gb": "64G", "64Gi": "64Gi", "64GiB": "64Gi", "1.5T": "1500G", "512m": "512M", "4K": "4k",
		"64": "!64G or 64M", "0G": "!above zero", "-1G": "!not a size", "1,5G": "!not a size", "lots": "!not a size",
	}, func(s string) (any, error) {
		size, err := Size(s)
		return size.String(), err
	})
}

func TestCoresRefuseUnitsOfMemory(t *testing.T) {
	check(t, map[string]string{"8": "8", "0.5": "500m", "500m": "500m", "8G": "!cores", "500M": "!cores", "0": "!above zero"},
		func(s string) (any, error) {
			cores, err := Cores(s)
			return cores.String(), err
		})
}

func TestEveryAmountKeepsToTheLimitsOfAQuantity(t *testing.T) {
	digits := strings.Repeat("9", 100_000)
	check(t, map[string]string{
		"4": "4", "1e3": "1e3", "four": "!above zero",
		"1e-999999999": "!limit of 2 digits", "1e999999999": "!limit of 2 digits", digits: "!limit of 64",
	}, func(s string) (any, error) {
		amount, err := Quantity(s)
		return amount.String(), err
	})
	check(t, map[string]string{digits + "G": "!limit of 64"}, func(s string) (any, error) { return Size(s) })
	check(t, map[string]string{"0." + digits: "!limit of 64"}, func(s string) (any, error) { return Cores(s) })
}
