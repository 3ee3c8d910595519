// Each function that wit/world.wit exports is a tool. The build generates plugin.h from it.
// An instance serves one call, so nothing here needs freeing.

#define _GNU_SOURCE // asprintf

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

#include "plugin.h"

enum { DEFAULT_TOP = 5, REPLACEMENT_CHARACTER = 0xFFFD };

typedef struct {
    const wchar_t *word;
    size_t count;
} entry;

static void progress(const char *text, float fraction) {
    plugin_string_t message;
    plugin_string_set(&message, text);
    tidecell_tool_events_progress(&message, &fraction);
}

// Describes errno as the call's error.
static bool fail(plugin_string_t *err, const char *path) {
    char *message;
    if (asprintf(&message, "%s: %s", path, strerror(errno)) < 0) abort();
    plugin_string_dup(err, message);
    return false;
}

// Returns NULL and sets errno on failure.
static char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    char *bytes = NULL;
    *size = 0;
    for (size_t capacity = 4096; !feof(file); capacity *= 2) {
        if (!(bytes = realloc(bytes, capacity))) return NULL;
        *size += fread(bytes + *size, 1, capacity - *size, file);
        if (ferror(file)) return NULL;
    }
    fclose(file);
    return bytes;
}

// Lower-cases the text and ends each word with a zero. Invalid UTF-8 is replaced, because
// returning it would trap.
static wchar_t *split(const char *bytes, size_t size, size_t *words) {
    wchar_t *text = calloc(size + 1, sizeof *text);
    if (!text) return NULL;
    *words = 0;
    for (size_t at = 0, length = 0; at < size; length++) {
        wchar_t c;
        int width = mbtowc(&c, bytes + at, size - at);
        if (width < 0) c = REPLACEMENT_CHARACTER;
        at += width > 0 ? width : 1;
        if (c == 0 || iswspace(c)) continue;
        if (length == 0 || !text[length - 1]) ++*words;
        text[length] = towlower(c);
    }
    return text;
}

static int by_word(const void *a, const void *b) {
    return wcscmp(((const entry *)a)->word, ((const entry *)b)->word);
}

static int by_rank(const void *a, const void *b) {
    size_t x = ((const entry *)a)->count, y = ((const entry *)b)->count;
    return x == y ? by_word(a, b) : x > y ? -1 : 1;
}

// Returns the distinct words of the result of split, most frequent first.
static entry *rank(const wchar_t *text, size_t words, size_t *distinct) {
    entry *entries = calloc(words + 1, sizeof *entries);
    if (!entries) return NULL;
    for (size_t i = 0; i < words; i++) {
        while (!*text) text++;
        entries[i] = (entry){text, 1};
        text += wcslen(text);
    }
    qsort(entries, words, sizeof *entries, by_word);
    *distinct = 0;
    for (size_t i = 0; i < words; i++) {
        if (*distinct > 0 && by_word(&entries[*distinct - 1], &entries[i]) == 0) {
            entries[*distinct - 1].count++;
        } else {
            entries[(*distinct)++] = entries[i];
        }
    }
    qsort(entries, *distinct, sizeof *entries, by_rank);
    return entries;
}

// Returning true sends `ret`; returning false fails the call with `err`.
bool exports_plugin_words(plugin_string_t *path, uint32_t *maybe_top, plugin_string_t *ret,
                          plugin_string_t *err) {
    setlocale(LC_CTYPE, "C.UTF-8");
    // A guest starts in `/`. Without a folder grant this fails, and so does opening a file.
    const char *workspace = getenv("PWD");
    if (workspace) chdir(workspace);

    // Strings from the host have a length, and no closing zero.
    const char *name = strndup((const char *)path->ptr, path->len);
    if (!name) return fail(err, "path");
    if (strlen(name) != path->len) {
        errno = EINVAL;
        return fail(err, name);
    }

    progress("Reading the file", 0);
    size_t size, words, distinct;
    const char *bytes = read_file(name, &size);
    if (!bytes) return fail(err, name);

    progress("Counting words", 0.5f);
    const wchar_t *text = split(bytes, size, &words);
    const entry *entries = text ? rank(text, words, &distinct) : NULL;
    if (!entries) return fail(err, name);

    char *lines;
    FILE *out = open_memstream(&lines, &size);
    if (!out) return fail(err, name);
    size_t top = maybe_top ? *maybe_top : DEFAULT_TOP;
    for (size_t i = 0; i < top && i < distinct; i++) {
        fprintf(out, "%s%zu %ls", i ? "\n" : "", entries[i].count, entries[i].word);
    }
    if (ferror(out) || fclose(out) != 0) return fail(err, name);
    plugin_string_dup(ret, lines);
    return true;
}
