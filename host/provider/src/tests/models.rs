//! The catalogue.

use super::*;

#[test]
fn every_catalogue_entry_parses_and_is_plausible() {
    for name in catalogue::listed_models() {
        let entry = catalogue::listed(name).unwrap();
        assert!(
            Vendor::named(name.split('/').next().unwrap()).is_some(),
            "{name}"
        );
        assert!(entry.context_window >= Some(4_000), "{name}");
        let is_plausible =
            |prices: Prices| prices.cached.unwrap_or(0.0) <= prices.input && prices.input >= 0.0;
        assert!(entry.prices.is_none_or(is_plausible), "{name}");
    }
}

#[test]
fn every_default_model_is_in_the_catalogue() {
    for vendor in Vendor::all().iter().filter(|vendor| !vendor.signs_in()) {
        let Some(model) = vendor.default_model else {
            continue;
        };
        assert!(
            catalogue::listed_models().any(|name| name == format!("{}/{model}", vendor.name)),
            "{model}"
        );
    }
}

#[test]
fn the_config_overrides_the_catalogue_field_by_field() {
    let listed = catalogue::listed("anthropic/claude-sonnet-5-6").unwrap();
    let merged = ModelSettings {
        context_window: Some(9),
        ..ModelSettings::default()
    }
    .or(listed.clone());
    assert!(listed.prices.is_some());
    assert_eq!(
        (merged.context_window, merged.prices),
        (Some(9), listed.prices)
    );
    assert_eq!(catalogue::listed("ollama/unknown").unwrap().prices, None);
}
