//! Without the symbolic link, maturin would silently build a wheel that has no plugins.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if !std::path::Path::new("../../python/genekin_plugins").is_dir() {
        println!(
            "cargo::error=python/genekin_plugins must be a symbolic link to a directory. \
             Clone again with `git clone -c core.symlinks=true` (on Windows, in Developer Mode)."
        );
    }
}
