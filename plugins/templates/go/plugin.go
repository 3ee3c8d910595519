package main

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"example.com/plugin-name/tidecell"
)

func init() {
	tidecell.Register(tidecell.Plugin{
		Name:        "plugin-name",
		Version:     "0.1.0",
		Description: "Counts the words in a file.",
		Needs:       []string{"read:."},
		Tools: []tidecell.Tool{
			tidecell.NewTool("words", "Lists the most frequent words in a file, with their counts.", tidecell.Reads, words),
		},
	})
}

type wordsArgs struct {
	Path string `json:"path" description:"A text file, relative to the workspace."`
	Top  uint   `json:"top" description:"How many words to list." default:"5"`
}

func words(args wordsArgs) (string, error) {
	tidecell.Progress("Reading "+args.Path, 0)
	data, err := os.ReadFile(args.Path)
	if err != nil {
		return "", err
	}

	tidecell.Progress("Counting words", 0.5)
	counts := map[string]int{}
	for word := range strings.FieldsSeq(strings.ToLower(string(data))) {
		counts[word]++
	}
	ranked := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})

	var lines []string
	for _, word := range ranked[:min(args.Top, uint(len(ranked)))] {
		lines = append(lines, fmt.Sprintf("%d %s", counts[word], word))
	}
	return strings.Join(lines, "\n"), nil
}

// The linker requires main, but a plugin never runs it.
func main() {}
