//! `config/schema.json` is generated from the settings' types.

#[test]
fn the_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/config/schema.json");
    let current = format!("{:#}\n", outrigger::config::schema());
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, &current).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == current, "run: UPDATE_SCHEMA=1 cargo test --test schema");
}
