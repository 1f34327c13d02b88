package convert

import (
	"encoding/json"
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

// maxPods is for all jobs of the input. Each pod is described, and may get a Service.
const maxPods = 50_000

// addYAML refuses what kubectl's decoder would run out of memory on or misread. That decoder expands
// aliases without a limit, keeps only the last of two equal keys, and drops what follows the first document.
func (s *size) addYAML(text string) error {
	parser := yaml.NewDecoder(strings.NewReader(text))
	for first := true; ; first = false {
		var document yaml.Node // A node holds an alias as a pointer.
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && strings.Contains(err.Error(), "exceeded max depth"):
			return errTooDeep // The parser's own limit is far above ours.
		case err != nil:
			return err
		case !first:
			return fmt.Errorf("line %d: put a line with only --- between two documents", document.Line)
		}
		if err := s.add(document.Content[0], 0); err != nil {
			return err
		}
	}
}

// addJSON holds valid JSON to the same limits. A YAML parser cannot, because some JSON is not YAML.
func (s *size) addJSON(text string) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	for line, read, tokens := 1, 0, 0; ; tokens++ {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) || tokens > 2*maxValues { // add then names the limit
			break
		} else if err != nil {
			return err
		}
		end := int(decoder.InputOffset())
		line, read = line+strings.Count(text[read:end], "\n"), end
		parent, node := open[len(open)-1], &yaml.Node{Line: line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			node.Kind, open = yaml.MappingNode, append(open, node)
		case json.Delim('['):
			open = append(open, node)
		default:
			node.Value = fmt.Sprint(token)
		}
		parent.Content = append(parent.Content, node)
	}
	for _, value := range open[0].Content {
		if err := s.add(value, 0); err != nil {
			return err
		}
	}
	return nil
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
