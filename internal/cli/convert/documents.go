package convert

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// Object is a Kubernetes object as JSON holds it.
type Object = map[string]any

// lineBreaks are made plain, because the decoder finds --- only after \n.
// Files that were joined with cat have a BOM at the start of each.
var lineBreaks = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\n", "\n", "\r", "\n")

// Read returns the objects of a YAML or JSON file, with lists unpacked. It
// takes UTF-8 and, as PowerShell's > writes it, UTF-16, with any line ending.
// The decoder is kubectl's, so a value means here what it means to kubectl apply.
func Read(in io.Reader) ([]Object, error) {
	limited := &io.LimitedReader{R: in, N: maxFileBytes + 1}
	data, err := io.ReadAll(transform.NewReader(limited, unicode.BOMOverride(transform.Nop)))
	switch {
	case err != nil:
		return nil, err
	case limited.N == 0:
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	text := lineBreaks.Replace(string(data))
	if !utf8.ValidString(text) {
		return nil, explain(text, errors.New("the file is not UTF-8"))
	}
	checked, syntaxErr, err := checkLimits(text)
	if err != nil {
		return nil, err
	}
	documents, err := decode(text)
	// In YAML the decoder drops whatever follows a document without a --- line.
	if err != nil || syntaxErr != nil && len(documents) <= checked {
		return nil, explain(text, cmp.Or(syntaxErr, err))
	}
	if len(documents) < checked {
		return nil, fmt.Errorf("only %d of %d documents can be read: put a line with --- between them", len(documents), checked)
	}
	return unpack(nil, documents)
}

func decode(text string) (documents []any, err error) {
	for decoder := utilyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), len(text)); ; {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(raw) == 0 {
			continue
		}
		// Decoding straight into any would round large integers.
		var document any
		if err := utiljson.Unmarshal(raw, &document); err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

func unpack(objects []Object, value any) (_ []Object, err error) {
	switch value := value.(type) {
	case nil:
	case []any:
		for _, item := range value {
			if objects, err = unpack(objects, item); err != nil {
				return nil, err
			}
		}
	case Object:
		kind, _ := value["kind"].(string)
		if items, ok := value["items"].([]any); ok && strings.HasSuffix(kind, "List") {
			return unpack(objects, items)
		}
		if version, _ := value["apiVersion"].(string); kind == "" || version == "" {
			return nil, fmt.Errorf("object %d lacks kind or apiVersion", len(objects)+1)
		}
		objects = append(objects, value)
	default:
		return nil, fmt.Errorf("%.40q is not a Kubernetes object", fmt.Sprint(value))
	}
	return objects, nil
}
