//! Finds a file's definitions, by the kinds of node that the grammars have for them.

use crate::sources::{Syntax, Tree, holding};

/// These hold other definitions.
const SCOPES: &[&str] = &[
    "abstract_class_declaration",
    "annotation_type_declaration",
    "class",
    "class_declaration",
    "class_definition",
    "class_specifier",
    "enum_declaration",
    "impl_item",
    "interface_declaration",
    "internal_module",
    "mod_item",
    "module",
    "namespace_definition",
    "record_declaration",
    "struct_specifier",
    "trait_item",
];
const LEAVES: &[&str] = &[
    "abstract_method_signature",
    "annotation_type_element_declaration",
    "alias_declaration",
    "associated_type",
    "const_item",
    "const_spec",
    "constructor_declaration",
    "enum_item",
    "enum_specifier",
    "function_declaration",
    "function_definition",
    "function_item",
    "function_signature",
    "function_signature_item",
    "generator_function_declaration",
    "macro_definition",
    "method_declaration",
    "method_definition",
    "method_signature",
    "preproc_def",
    "preproc_function_def",
    "static_item",
    "struct_item",
    "type_alias",
    "type_alias_declaration",
    "type_alias_statement",
    "type_definition",
    "type_item",
    "type_spec",
    "union_item",
    "union_specifier",
    "var_spec",
];
/// These count at the top of a file, and elsewhere only if they name a function.
const VARIABLES: &[&str] = &[
    "assignment",
    "assignment_expression",
    "declaration",
    "field_declaration",
    "field_definition",
    "pair",
    "public_field_definition",
    "variable_declarator",
];
const FUNCTION_VALUES: &[&str] = &[
    "arrow_function",
    "function_expression",
    "generator_function",
];
/// These belong to the definition in them.
const WRAPPERS: &[&str] = &[
    "ambient_declaration",
    "const_declaration",
    "decorated_definition",
    "export_statement",
    "expression_statement",
    "lexical_declaration",
    "template_declaration",
    "type_declaration",
    "var_declaration",
    "variable_declaration",
];
const MAX_SIGNATURE_CHARS: usize = 160;

pub struct Definition<'a> {
    /// With what is wrapped around it, such as `export` or decorators.
    pub node: Syntax<'a>,
    /// Those of its scopes, and last its own.
    pub names: Vec<String>,
    pub depth: usize,
    pub signature: String,
}

/// In the order of the text. With a `word`, it gives only those that hold it, and looks into functions
/// too.
pub fn find<'a>(tree: &'a Tree, word: Option<&str>) -> Vec<Definition<'a>> {
    let root = tree.root();
    let holds = holding(tree, word);
    let mut found = Vec::<Definition>::new();
    // A stack, as a long chain of calls is too deep for recursion.
    let mut waiting = vec![Visit {
        node: root.clone(),
        wrapper: None,
        around: None,
        is_top: true,
    }];
    while let Some(mut visit) = waiting.pop() {
        let node = &visit.node;
        let kind = &*node.kind();
        if node.node_id() != root.node_id() && is_definition(node, visit.is_top) {
            let around = visit.around.map(|index| &found[index]);
            let whole = visit.wrapper.take().unwrap_or(node.clone());
            found.push(Definition::new(node, whole, around));
            // After an `#if` that splits a pair of braces, one function seems to hold all the rest.
            let is_unsound = kind == "function_definition" && node.get_inner_node().has_error();
            if word.is_none() && !SCOPES.contains(&kind) && !is_unsound {
                continue;
            }
            visit.around = Some(found.len() - 1);
            visit.is_top = false;
        }
        let children: Vec<_> = node.named_children().collect();
        let is_wrapper = WRAPPERS.contains(&kind)
            && children.iter().filter(|child| is_substance(child)).count() == 1;
        let wrapper = is_wrapper.then(|| visit.wrapper.unwrap_or(node.clone()));
        let is_top = visit.is_top
            && !FUNCTION_VALUES.contains(&kind)
            && !["object", "for_statement"].contains(&kind);
        for child in children.into_iter().rev().filter(&holds) {
            waiting.push(Visit {
                node: child,
                wrapper: wrapper.clone(),
                around: visit.around,
                is_top,
            });
        }
    }
    found
}

struct Visit<'a> {
    node: Syntax<'a>,
    wrapper: Option<Syntax<'a>>,
    /// Where the definition around it is among those found.
    around: Option<usize>,
    is_top: bool,
}

fn is_substance(node: &Syntax) -> bool {
    !["comment", "decorator", "template_parameter_list"].contains(&&*node.kind())
}

fn is_definition(node: &Syntax, is_top: bool) -> bool {
    let kind = &*node.kind();
    if VARIABLES.contains(&kind) {
        let is_function =
            value(node).is_some_and(|value| FUNCTION_VALUES.contains(&&*value.kind()));
        let is_prototype = declarators(node).any(|part| part.kind() == "function_declarator");
        let is_named = node.field("declarator").is_some()
            || node.field("name").is_some()
            || kind == "assignment";
        return is_function || is_prototype || (is_top && is_named);
    }
    // `struct point` alone only names a type.
    let is_mention = kind.ends_with("_specifier") && node.field("body").is_none();
    (SCOPES.contains(&kind) || LEAVES.contains(&kind)) && !is_mention
}

fn value<'a>(node: &Syntax<'a>) -> Option<Syntax<'a>> {
    node.field("value").or_else(|| node.field("right"))
}

/// C wraps a name in these, one for each `*`, `[]` and `()`.
fn declarators<'a>(node: &Syntax<'a>) -> impl Iterator<Item = Syntax<'a>> {
    std::iter::successors(node.field("declarator"), |part| match &*part.kind() {
        "parenthesized_declarator" | "reference_declarator" => part.named_children().last(),
        _ => part.field("declarator"),
    })
}

/// The parts of a name such as `Shape::area` or `Shape.area`.
pub fn split_name(name: &str) -> impl Iterator<Item = &str> {
    let parts = name.split(['.', ':', '#']).map(str::trim);
    parts.filter(|part| !part.is_empty() && *part != "prototype")
}

/// `Vec`, of `&mut Vec<T>` or of Go's `(list *Vec[T])`.
fn type_name(node: &Syntax) -> String {
    let named = node.dfs().find(|part| part.kind() == "type_identifier");
    named.as_ref().unwrap_or(node).text().into()
}

impl<'a> Definition<'a> {
    fn new(node: &Syntax<'a>, whole: Syntax<'a>, around: Option<&Self>) -> Self {
        let mut names = around
            .map(|around| around.names.clone())
            .unwrap_or_default();
        names.extend(node.field("receiver").as_ref().map(type_name));
        if node.kind() == "impl_item" {
            names.extend(node.field("type").as_ref().map(type_name));
        }
        let name = ["name", "left", "key", "property"]
            .iter()
            .find_map(|field| node.field(field));
        if let Some(name) = name.or_else(|| declarators(node).last()) {
            names.extend(split_name(&name.text()).map(String::from));
        }
        Self {
            signature: signature(node, &whole),
            node: whole,
            names,
            depth: around.map_or(0, |around| around.depth + 1),
        }
    }

    /// From 1.
    pub fn last_line(&self) -> usize {
        last_line(&self.node) + 1
    }

    /// From 1, with the comments and attributes just above it.
    pub fn first_line_with_comments(&self) -> usize {
        let mut first = self.node.start_pos().line();
        // Python puts a comment before a block's first statement outside the block.
        let block = self
            .node
            .parent()
            .filter(|parent| parent.range().start == self.node.range().start);
        let outside = block.iter().flat_map(Syntax::prev_all);
        for before in self.node.prev_all().chain(outside) {
            let kind = before.kind();
            let is_remark =
                kind.ends_with("comment") || kind == "attribute_item" || kind == "decorator";
            let start = before.start_pos().line();
            let is_code_beside = |code: Syntax| !code.is_extra() && last_line(&code) == start;
            let ends_a_line_of_code = before.prev().is_some_and(is_code_beside);
            if !is_remark || last_line(&before) + 1 < first || ends_a_line_of_code {
                break;
            }
            first = start;
        }
        first + 1
    }
}

/// From 0. A line's comment and a macro of C take their line break with them.
fn last_line(node: &Syntax) -> usize {
    let (line, column) = node.end_pos().byte_point();
    line - usize::from(column == 0 && line > node.start_pos().line())
}

/// What comes before the body, on one line.
fn signature<'a>(node: &Syntax<'a>, whole: &Syntax<'a>) -> String {
    let first = if whole.kind() == "decorated_definition" {
        node
    } else {
        whole
    };
    let text = first.text();
    let body = node.field("body").or_else(|| value(node)?.field("body"));
    let head = match body {
        Some(body) => &text[..body.range().start - first.range().start],
        // Its name comes last.
        None if node.kind() == "type_definition" && text.contains('\n') => {
            let first_line = text.lines().next().unwrap_or_default();
            return format!(
                "{} … {}",
                first_line.trim(),
                text.lines().last().unwrap_or_default().trim()
            );
        }
        None if declarators(node).any(|part| part.kind() == "function_declarator") => &text,
        None if node.field("parameters").is_some() && node.kind() != "preproc_function_def" => {
            &text
        }
        None => text.lines().next().unwrap_or_default(),
    };
    let code = head
        .lines()
        .filter(|line| !line.trim_start().starts_with("# "));
    let words: Vec<_> = code
        .flat_map(str::split_whitespace)
        .take(MAX_SIGNATURE_CHARS)
        .collect();
    let line = words.join(" ").replace("( ", "(").replace(", )", ")");
    let line = line.trim_end_matches([' ', ':', ';', '{', '\\']);
    match line.char_indices().nth(MAX_SIGNATURE_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}
