package cli

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"
)

var (
	// suggestion runs to a quote, a pipe or the end of its line.
	suggestion = regexp.MustCompile("kubectl gpujob [a-z%][^'`\"|;&\n#]*")
	verb       = regexp.MustCompile(`%(\[\d\])?[sdqv]`)
)

// placeholders turns what stands for a user's input into something that the flags take.
var placeholders = strings.NewReplacer("--rank N", "--rank 1", "--attempt N", "--attempt 1")

// texts returns the string constants of the product, and the manual's pages.
func texts(t *testing.T) (all []string) {
	root := os.DirFS("../..")
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		} else if entry.IsDir() && (name == "test" || name == ".git") {
			return fs.SkipDir
		}
		isCode := strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go")
		if !isCode && !strings.HasSuffix(name, ".md") && !strings.HasSuffix(name, ".yaml") {
			return nil
		}
		data, err := fs.ReadFile(root, name)
		if err != nil || !isCode {
			all = append(all, string(data))
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, data, 0)
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING {
				text, _ := strconv.Unquote(literal.Value)
				all = append(all, text)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func TestEveryCommandThatAMessageOrTheManualSuggestsParses(t *testing.T) {
	found := 0
	for _, text := range texts(t) {
		for _, line := range suggestion.FindAllString(strings.ReplaceAll(text, "\\\n", ""), -1) {
			words := strings.Fields(verb.ReplaceAllString(placeholders.Replace(line), "1"))[2:]
			cmd, args, err := newRoot(newSession(genericiooptions.IOStreams{})).Find(words)
			if found++; err == nil {
				cmd.InitDefaultHelpFlag()
				err = cmd.ParseFlags(args)
			}
			if err == nil && !cmd.HasParent() {
				err = errors.New("there is no such command")
			}
			// With no argument the text only names the command.
			if err == nil && len(cmd.Flags().Args()) > 0 {
				err = cmd.ValidateArgs(cmd.Flags().Args())
			}
			if err != nil {
				t.Errorf("%s: %v", line, err)
			}
		}
	}
	if found < 100 {
		t.Errorf("only %d commands were found", found)
	}
}
