package quantity

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// MayExceedLimits reports whether JSON has a word that would be past a limit
// if it were a quantity. It is one pass over the bytes, so that a hot path can
// skip CheckJSON for nearly every object.
func MayExceedLimits(data []byte) bool {
	for i := 0; i < len(data); i++ {
		start, numeric := i, true
		for ; i < len(data) && inWord[data[i]]; i++ {
			numeric = numeric && inQuantity[data[i]]
		}
		word := data[start:i]
		if numeric && (len(word) > MaxLength || len(word) > MaxExponentDigits+1 && LongExponent.Match(word)) {
			return true
		}
	}
	return false
}

// Whole words are judged, or the e123 in an image's digest would count.
var (
	inWord     = byteSet("0123456789.+-abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ")
	inQuantity = byteSet("0123456789.+-eEinumkKMGTP")
)

func byteSet(members string) (set [256]bool) {
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
}

// CheckJSON calls Parse on each value that decoding data into the target would
// read as a quantity, and names the field of the first that fails. The target's
// type decides, so an argument such as "1e-300" is left alone.
func CheckJSON(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return checkValue(decoder, reflect.TypeOf(target), "")
}

// checkValue consumes one value. It reads tokens because a map would hide the
// first of two equal keys, which a decoder parses too. A nil type skips the value.
func checkValue(decoder *json.Decoder, t reflect.Type, path string) error {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t == reflect.TypeFor[resource.Quantity]() {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); err != nil || t == nil || string(raw) == "null" {
			return err
		}
		if _, err := Parse(strings.Trim(string(raw), `"`)); err != nil {
			return fmt.Errorf("%s: %w", strings.TrimPrefix(path, "."), err)
		}
		return nil
	}

	open, err := decoder.Token()
	if _, nested := open.(json.Delim); !nested {
		return err
	}
	for i := 0; decoder.More(); i++ {
		var name, step string
		if open == json.Delim('[') {
			step = fmt.Sprintf("[%d]", i)
		} else {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			name, _ = key.(string)
			step = fmt.Sprintf(".%.320s", name) // the error may end up in a job's status
		}
		if err := checkValue(decoder, memberType(t, name), path+step); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// memberType returns the type of t's elements, or of its field with that JSON name, or nil.
func memberType(t reflect.Type, name string) reflect.Type {
	switch t.Kind() {
	case reflect.Map, reflect.Slice:
		return t.Elem()
	case reflect.Struct:
		for field := range t.Fields() {
			tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if tag == "" && field.Anonymous {
				if inner := memberType(field.Type, name); inner != nil {
					return inner
				}
			} else if tag == name {
				return field.Type
			}
		}
	}
	return nil
}
