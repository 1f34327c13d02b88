package convert

import (
	"errors"
	"fmt"
	"io"
	"regexp"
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

// These are valid JSON that the YAML parser refuses: a few escapes and control
// characters, and objects that follow each other. validate needs only the shape
// of the text, so it rewrites them in its own copy.
var (
	jsonOnlyCharacter = regexp.MustCompile(`\\[/u]|[\x7f-\x84\x86-\x9f\x{fffe}\x{ffff}]`)
	nextJSONObject    = regexp.MustCompile(`\}(?:(\s*)\n)?(\{\s*"\w+"\s*:)`)
)

// validate refuses what kubectl's decoder would misread or run out of memory on,
// and counts the documents that are not empty. That decoder expands aliases
// without a limit on their size, and keeps only the last of two equal keys.
func validate(text string) (documents int, err error) {
	if err := checkLines(text); err != nil {
		return 0, err
	}
	shape := nextJSONObject.ReplaceAllString(jsonOnlyCharacter.ReplaceAllLiteralString(text, `\t`), "}$1\n--- $2")
	var total size
	for parser := yaml.NewDecoder(strings.NewReader(shape)); ; {
		var document yaml.Node // which holds an alias as a pointer
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil && strings.Contains(text, "\n\t") && strings.Contains(err.Error(), "character"):
			return 0, fmt.Errorf("%w (YAML is indented with spaces, not tabs)", err)
		case err != nil && strings.Contains(err.Error(), "exceeded max depth"):
			return 0, errTooDeep // the parser's own limit is far above ours
		case err != nil:
			return 0, err
		}
		root := document.Content[0]
		if err := total.add(root, 0); err != nil {
			return 0, err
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

// noBreakSpace finds one where YAML needs a real space: in the indent, or after a key.
var noBreakSpace = regexp.MustCompile(`^[ -]*([\w./-]+:)?\x{a0}`)

// checkLines names the damage that saving or pasting does to a file.
func checkLines(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		switch number++; {
		case strings.ContainsAny(line, "\x00\ufffd"): // U+FFFD also matches bytes that are not UTF-8
			return fmt.Errorf("line %d is not UTF-8: save the file as UTF-8", number)
		case noBreakSpace.MatchString(line):
			return fmt.Errorf("line %d has no-break spaces, as text copied from a web page may: use plain spaces", number)
		case strings.HasPrefix(line, "```"):
			return fmt.Errorf("line %d is a Markdown fence: remove the lines with ```", number)
		}
	}
	return nil
}
