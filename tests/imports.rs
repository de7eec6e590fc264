//! No files of `src` import each other in a circle, so each can be understood from those below it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex_lite::Regex;

type Module = Vec<String>;

/// Each module's source, without its comments and unit tests.
fn read_modules(folder: &Path, parent: &Module, modules: &mut BTreeMap<Module, String>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = [&parent[..], &[name.into()]].concat();
        if path.is_dir() {
            read_modules(&path, &own, modules);
        } else if !["main", "tests"].contains(&name) {
            let source = std::fs::read_to_string(&path).unwrap();
            let lines = source.split("mod tests {").next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            modules.insert(if ["mod", "lib"].contains(&name) { parent.clone() } else { own }, code);
        }
    }
}

/// The modules that the paths in a module's source lead to.
fn imports(module: &Module, modules: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let path = Regex::new(r"\b((?:\w+::)+)(\{[^}]*\}|\w+|\*)").unwrap();
    let mut found = BTreeSet::new();
    for captures in path.captures_iter(&modules[module]) {
        for last in captures[2].trim_matches(['{', '}']).split(',').map(str::trim).filter(|last| !last.is_empty()) {
            let mut target = module.clone();
            for segment in captures[1].split_terminator("::").chain(last.split("::")) {
                let child = [&target[..], &[segment.into()]].concat();
                match segment {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    _ if modules.contains_key(&child) => target = child,
                    _ => break,
                }
            }
            found.insert(target);
        }
    }
    found.remove(module);
    found
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &Vec::new(), &mut modules);
    let mut left: BTreeMap<_, _> = modules.keys().map(|module| (module.clone(), imports(module, &modules))).collect();
    assert!(left[&vec!["engine".into()]].contains(&vec!["engine".into(), "log".into()]));
    // What imports nothing that is left, or is imported by nothing that is left, lies on no circle.
    while let Some(module) = left.iter().find_map(|(module, its_imports)| {
        let is_imported = left.values().any(|others| others.contains(module));
        (!is_imported || its_imports.iter().all(|import| !left.contains_key(import))).then(|| module.clone())
    }) {
        left.remove(&module);
    }
    let Some(first) = left.keys().next() else { return };
    let next = |module: &&Module| left[*module].iter().find(|import| left.contains_key(*import));
    let chain: Vec<_> = std::iter::successors(Some(first), next).take(12).map(|module| module.join("::")).collect();
    panic!("a circle of imports: {}", chain.join(" -> "));
}
