package convert

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of one file. All but the first count an alias as what it stands for.
const (
	maxFileBytes     = 4 << 20
	maxExpandedBytes = 16 << 20
	maxValues        = 500_000
	maxDepth         = 100
)

// checkLimits refuses what kubectl's decoder would run out of memory on or misread. That decoder
// expands aliases without a limit, and keeps only the last of two equal keys. It also reads some JSON
// that is not YAML, so a syntax error only ends the check. documents counts those before it that are not empty.
func checkLimits(text string) (documents int, syntaxErr, err error) {
	var total size
	for parser := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node // A node holds an alias as a pointer.
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil, nil
		case err != nil && strings.Contains(err.Error(), "exceeded max depth"):
			return 0, nil, errTooDeep // The parser's own limit is far above ours.
		case err != nil:
			return documents, err, nil
		}
		root := document.Content[0]
		if err := total.add(root, 0); err != nil {
			return 0, nil, err
		}
		if root.ShortTag() != "!!null" {
			documents++
		}
	}
}

var errTooDeep = fmt.Errorf("maps, lists and aliases are nested deeper than the limit of %d", maxDepth)

// size is that of the documents so far, with aliases expanded.
type size struct{ values, bytes int }

// add stops at the first limit passed, so its time is bounded even when an anchor contains itself.
func (s *size) add(node *yaml.Node, depth int) error {
	// Indentation counts, because the output repeats it on every line. Once it
	// is as wide as a line, the output has one word to a line.
	lines := 1 + strings.Count(node.Value, "\n")
	if depth > 30 {
		lines += strings.Count(node.Value, " ")
	}
	s.values++
	s.bytes += len(node.Value) + depth*lines
	switch {
	case depth > maxDepth:
		return fmt.Errorf("line %d: %w", node.Line, errTooDeep)
	case s.values > maxValues:
		return fmt.Errorf("with aliases expanded, the file has more keys and values than the limit of %d", maxValues)
	case s.bytes > maxExpandedBytes:
		return fmt.Errorf("with aliases expanded and lines indented, the file is larger than the limit of %d MiB", maxExpandedBytes>>20)
	case node.Kind == yaml.AliasNode:
		return s.add(node.Alias, depth)
	}
	for _, child := range node.Content {
		if err := s.add(child, depth+1); err != nil {
			return err
		}
	}
	return checkKeys(node)
}

func checkKeys(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return nil
	}
	lines := map[string]int{}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		name := key.Value
		if key.Alias != nil {
			name = key.Alias.Value
		}
		if first, twice := lines[name]; twice && key.Tag != "!!merge" {
			return fmt.Errorf("line %d: key %.80q already set on line %d: remove the duplicate field", key.Line, name, first)
		}
		lines[name] = key.Line
	}
	return nil
}
