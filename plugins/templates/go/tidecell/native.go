//go:build !wasip1

// Stand-ins for the host, so that editors and `go test` work natively.

package tidecell

import "fmt"

func output(text string) {
	fmt.Print(text)
}

func progress(message string, hasFraction bool, fraction float32) {}
