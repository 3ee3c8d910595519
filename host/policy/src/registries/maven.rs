//! The part of Maven's `settings.xml` that says where to download from.

use roxmltree::{Document, Node};

use super::logins::Login;

/// `servers`, `proxies` and `properties` may hold passwords.
const KEPT: [&str; 21] = [
    "settings",
    "mirrors",
    "mirror",
    "mirrorOf",
    "blocked",
    "profiles",
    "profile",
    "activation",
    "activeByDefault",
    "activeProfiles",
    "activeProfile",
    "repositories",
    "repository",
    "pluginRepositories",
    "pluginRepository",
    "releases",
    "snapshots",
    "enabled",
    "layout",
    "id",
    "url",
];

/// Empty if the file is not XML. Each URL passes through `take_url`.
pub(super) fn repositories_only(
    settings: &str,
    take_url: &mut dyn FnMut(&str) -> String,
) -> String {
    let mut copy = String::new();
    if let Ok(document) = Document::parse(settings) {
        copy_kept(document.root_element(), take_url, &mut copy);
    }
    copy
}

/// A `server` holds the login of the mirror or repository that has its id.
pub(super) fn logins(settings: &str) -> Vec<Login> {
    let Ok(document) = Document::parse(settings) else {
        return Vec::new();
    };
    let login = |repository: Node| {
        let id = child_text(repository, "id")?;
        let url = child_text(repository, "url")?.parse().ok()?;
        let mut servers = document
            .descendants()
            .filter(|node| node.has_tag_name("server"));
        let server = servers.find(|server| child_text(*server, "id").as_ref() == Some(&id))?;
        let user = child_text(server, "username")?;
        let password = child_text(server, "password")?;
        Login::basic(&url, &user, &password)
    };
    document.descendants().filter_map(login).collect()
}

fn child_text(element: Node, name: &str) -> Option<String> {
    let child = element.children().find(|child| child.has_tag_name(name))?;
    Some(child.text()?.trim().to_owned())
}

fn copy_kept(element: Node, take_url: &mut dyn FnMut(&str) -> String, copy: &mut String) {
    let name = element.tag_name().name();
    if !KEPT.contains(&name) {
        return;
    }
    let text = element.text().unwrap_or_default().trim();
    // Maven's own settings block plain HTTP with a mirror that leads nowhere.
    let is_blocked = element
        .parent()
        .is_some_and(|mirror| mirror.children().any(|part| part.has_tag_name("blocked")));
    let text = if name == "url" && !is_blocked {
        take_url(text)
    } else {
        super::logins::without_credentials(text)
    };
    *copy += &format!(
        "<{name}>{}",
        text.replace('&', "&amp;").replace('<', "&lt;")
    );
    for child in element.children().filter(Node::is_element) {
        copy_kept(child, take_url, copy);
    }
    *copy += &format!("</{name}>\n");
}
