//! A tiny component of the `tidecell:tool` world, with whatever manifest a test wants.

/// Each of its tools returns its version.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub description: &'a str,
    pub tools: &'a [&'a str],
    pub schema: &'a str,
    pub extra: &'a str,
    pub needs: &'a [&'a str],
    /// Instructions that `describe` runs first.
    pub prelude: &'a str,
    pub contract: &'a str,
}

pub const DEMO: Guest = Guest {
    name: "demo",
    version: "1.0",
    description: "Says its version",
    tools: &["say"],
    schema: r#"{"type":"object"}"#,
    extra: "",
    needs: &[],
    prelude: "",
    contract: "1.0.0",
};

/// Values, laid out as the canonical ABI has them.
#[derive(Default)]
struct Memory(Vec<u8>);

impl Memory {
    fn put(&mut self, bytes: &[u8]) -> usize {
        let address = self.0.len().next_multiple_of(4);
        self.0.resize(address, 0);
        self.0.extend(bytes);
        address
    }

    fn words(&mut self, words: &[usize]) -> usize {
        self.put(
            &words
                .iter()
                .flat_map(|word| (*word as u32).to_le_bytes())
                .collect::<Vec<_>>(),
        )
    }

    /// The address and length of each string, and then `rest`.
    fn strings(&mut self, strings: &[&str], rest: &[usize]) -> Vec<usize> {
        strings
            .iter()
            .flat_map(|text| [self.put(text.as_bytes()), text.len()])
            .chain(rest.iter().copied())
            .collect()
    }
}

impl Guest<'_> {
    pub fn wasm(&self) -> Vec<u8> {
        let mut memory = Memory::default();
        // The effect is `reads`, and `extra` is present.
        let rest = [vec![0, 1], memory.strings(&[self.extra], &[])].concat();
        let tools: Vec<_> = self
            .tools
            .iter()
            .flat_map(|name| memory.strings(&[name, self.description, self.schema], &rest))
            .collect();
        let needs = memory.strings(self.needs, &[]);
        let lists = [
            memory.words(&tools),
            self.tools.len(),
            memory.words(&needs),
            self.needs.len(),
            0,
            0,
            0,
        ];
        let manifest = memory.strings(&[self.name, self.version, self.description], &lists);
        let text = [
            0,
            memory.put(self.version.as_bytes()),
            self.version.len(),
            0,
            0,
        ];
        let result = [0, memory.words(&text), 1];
        let wat = include_str!("guest.wat")
            .replace("PRELUDE", self.prelude)
            .replace("CONTRACT", self.contract)
            .replace("MANIFEST", &memory.words(&manifest).to_string())
            .replace("RESULT", &memory.words(&result).to_string());
        let data: Vec<_> = memory
            .0
            .iter()
            .map(|byte| format!("\\{byte:02x}"))
            .collect();
        wat::parse_str(wat.replace("DATA", &data.concat())).unwrap()
    }
}
