// The scenario that every language builds: an API, a secret, a library, state and a failure.
package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"example.com/scenario/tidecell"
	"github.com/Masterminds/semver/v3"
)

func init() {
	tidecell.Register(tidecell.Plugin{
		Name:        "scenario",
		Version:     "0.1.0",
		Description: "Asks an API for its version.",
		State:       true,
		Tools: []tidecell.Tool{
			tidecell.NewTool("ask", "Gives an API's major version, and counts the calls.", tidecell.Acts, ask),
			tidecell.NewTool("fail", "Fails.", tidecell.Reads, fail),
		},
	})
}

type askArgs struct {
	URL string `json:"url"`
}

type answer struct {
	Major uint64 `json:"major"`
	Count int    `json:"count"`
}

// The WASI adapter's own memory must survive a heap that grows.
var heap [][]byte

func ask(args askArgs) (*answer, error) {
	for range 64 {
		heap = append(heap, make([]byte, 1<<20))
	}
	request, err := http.NewRequest("GET", args.URL, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("TOKEN"))
	log.Print("asking")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, tidecell.Errorf("the API answered %s", response.Status)
	}
	var body struct{ Version string }
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil {
		return nil, err
	}
	version, err := semver.NewVersion(body.Version)
	if err != nil {
		return nil, err
	}
	count, err := addOne(filepath.Join(tidecell.DataDir(), "count"))
	return &answer{version.Major(), count}, err
}

func addOne(file string) (int, error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		text = []byte("0")
	} else if err != nil {
		return 0, err
	}
	count, err := strconv.Atoi(string(text))
	if err != nil {
		return 0, err
	}
	return count + 1, os.WriteFile(file, []byte(strconv.Itoa(count+1)), 0o644)
}

func fail(struct{}) (any, error) {
	return nil, tidecell.Errorf("the tide is out") // the line that fails
}

func main() {}
