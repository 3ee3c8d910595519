//! The catalogue.

use super::*;

#[test]
fn every_catalogue_entry_parses_and_is_plausible() {
    let entries: BTreeMap<String, ModelSettings> = toml::from_str(include_str!("../catalogue.toml")).unwrap();
    assert!(!entries.is_empty());
    for (name, entry) in entries {
        assert!(VENDORS.iter().any(|vendor| name.starts_with(&format!("{}/", vendor.name))), "{name}");
        assert!(entry.context_window > entry.max_output, "{name}");
        let is_plausible =
            |prices: Prices| prices.cached.unwrap_or(0.0) < prices.input && prices.input <= prices.output;
        assert!(entry.prices.is_none_or(is_plausible), "{name}");
    }
}

#[test]
fn the_config_overrides_the_catalogue_field_by_field() {
    let name = "anthropic/claude-sonnet-5-6";
    let listed = catalogue::lookup(name, &BTreeMap::new()).unwrap();
    let configured =
        BTreeMap::from([(name.to_owned(), ModelSettings { context_window: Some(9), ..ModelSettings::default() })]);
    let merged = catalogue::lookup(name, &configured).unwrap();
    assert!(listed.prices.is_some());
    assert_eq!((merged.context_window, merged.prices), (Some(9), listed.prices));
    assert_eq!(catalogue::lookup("ollama/unknown", &configured).unwrap().prices, None);
}
