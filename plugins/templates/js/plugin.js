import { definePlugin, progress, readText } from "./tidecell.js";

function words({ path, top = 5 }) {
  progress(`Reading ${path}`, 0);
  const text = readText(path);

  progress("Counting words", 0.5);
  const counts = new Map();
  for (const word of text.toLowerCase().match(/\S+/g) ?? []) {
    counts.set(word, (counts.get(word) ?? 0) + 1);
  }
  return [...counts]
    .sort(([a, aCount], [b, bCount]) => bCount - aCount || (a < b ? -1 : 1))
    .slice(0, top)
    .map(([word, count]) => `${count} ${word}`)
    .join("\n");
}

// jco looks for this name.
export const tools = definePlugin({
  name: "plugin-name",
  version: "0.1.0",
  description: "Counts the words in a file.",
  needs: ["read:."],
  tools: {
    words: {
      description: "Lists the most frequent words in a file, with their counts.",
      effect: "reads",
      input: {
        properties: {
          path: { type: "string", description: "A text file, relative to the workspace." },
          top: { type: "integer", description: "How many words to list.", minimum: 0, default: 5 },
        },
        required: ["path"],
      },
      run: words,
    },
  },
});
