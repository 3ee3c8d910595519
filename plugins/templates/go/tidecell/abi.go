//go:build wasip1

// The component model's canonical ABI for wit/tool.wit, written out so that a build needs no
// modules. Every member of these types starts on a 32-bit boundary, so a value is a run of
// words. Nothing is freed, because an instance serves one call.

package tidecell

import (
	"strings"
	"unsafe"
)

//go:wasmimport tidecell:tool/events@1.0.0 output
func hostOutput(text string)

//go:wasmimport tidecell:tool/events@1.0.0 progress
func hostProgress(message string, hasFraction bool, fraction float32)

func output(text string) {
	hostOutput(valid(text))
}

func progress(message string, hasFraction bool, fraction float32) {
	hostProgress(valid(message), hasFraction, fraction)
}

//go:wasmexport tidecell:tool/tools@1.0.0#describe
func describe() unsafe.Pointer {
	var tools, needs, manifest words
	for _, tool := range registered.Tools {
		tools.text(tool.name)
		tools.text(tool.description)
		tools.text(inputSchema(tool.args))
		tools.add(uint32(tool.effect))
		tools.noText() // extra
	}
	for _, need := range registered.Needs {
		needs.text(need)
	}
	manifest.text(registered.Name)
	manifest.text(registered.Version)
	manifest.text(registered.Description)
	manifest.list(tools, len(registered.Tools))
	manifest.list(needs, len(registered.Needs))
	manifest.noText() // extra
	return manifest.pointer()
}

//go:wasmexport tidecell:tool/tools@1.0.0#call
func call(name, arguments string) unsafe.Pointer {
	const ok, failed = 0, 1
	var items, result words
	contents, err := dispatch(name, arguments)
	if err != nil {
		result.add(failed)
		result.text(err.Error())
		return result.pointer()
	}
	for _, item := range contents {
		items.add(item.kind)
		items.text(item.body)
		items.add(0, 0) // Pads to the largest case, `image`.
	}
	result.add(ok)
	result.list(items, len(contents))
	return result.pointer()
}

// realloc gives memory to the host and the WASI adapter. It bypasses the Go heap: the adapter
// calls it before the heap exists, and a collection would read the clock, which traps here.
//
//go:wasmexport cabi_realloc
//go:nosplit
func realloc(old unsafe.Pointer, oldSize, align, size uint32) unsafe.Pointer {
	block := sbrk(uintptr(size)) // Whole pages, so any alignment is met.
	if block == nil {
		panic("out of memory")
	}
	copy(unsafe.Slice((*byte)(block), size), unsafe.Slice((*byte)(old), oldSize))
	return block
}

// Linking to this needs -ldflags=-checklinkname=0.
//
//go:linkname sbrk runtime.sbrk
func sbrk(size uintptr) unsafe.Pointer

// words is a value as the host reads it from memory.
type words []uint32

func (w *words) add(values ...uint32) {
	*w = append(*w, values...)
}

func (w *words) text(text string) {
	text = valid(text)
	w.add(address(unsafe.Pointer(unsafe.StringData(text))), uint32(len(text)))
}

// noText adds an absent option<string>.
func (w *words) noText() {
	w.add(0, 0, 0)
}

func (w *words) list(items words, count int) {
	w.add(address(unsafe.Pointer(unsafe.SliceData(items))), uint32(count))
}

func (w words) pointer() unsafe.Pointer {
	return keep(unsafe.Pointer(unsafe.SliceData(w)))
}

// kept holds what the host will read, since the collector cannot see a 32-bit address.
var kept []unsafe.Pointer

func keep(pointer unsafe.Pointer) unsafe.Pointer {
	kept = append(kept, pointer)
	return pointer
}

func address(pointer unsafe.Pointer) uint32 {
	return uint32(uintptr(keep(pointer)))
}

// valid repairs invalid UTF-8, which would trap on its way to the host.
func valid(text string) string {
	return strings.ToValidUTF8(text, "\uFFFD")
}
